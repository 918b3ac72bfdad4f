"""The theory's compiled loops."""
