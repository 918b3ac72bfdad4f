"""The work of the commands other than `fit` and `sweep`, which `selection` does."""
