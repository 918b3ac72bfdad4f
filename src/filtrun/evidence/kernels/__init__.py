"""The evidence model's compiled loops."""
