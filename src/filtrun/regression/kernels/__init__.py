"""The compiled loops of the regressors."""
