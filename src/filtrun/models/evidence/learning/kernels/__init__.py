"""The compiled loops that prepare rows for training."""
