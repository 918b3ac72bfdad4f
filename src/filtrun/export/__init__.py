"""A fitted evidence model as C source."""
