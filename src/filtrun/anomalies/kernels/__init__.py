"""The compiled loops behind `AnomalyDetector`."""
