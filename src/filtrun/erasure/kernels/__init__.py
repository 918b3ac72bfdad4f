"""The compiled loops of the erasure models."""
