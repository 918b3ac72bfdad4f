"""The two classifiers that model each class as a Gaussian."""
