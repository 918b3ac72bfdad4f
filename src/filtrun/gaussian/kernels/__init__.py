"""The Gaussian models' compiled loops."""
