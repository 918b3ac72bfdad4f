"""The evidence classifier: bins, the fitted rule, and training."""
