"""The compiled loops of windowed models."""
