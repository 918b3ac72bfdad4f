"""The compiled loops behind `suspects`."""
