"""The base class, the three classifiers, binning and training."""
