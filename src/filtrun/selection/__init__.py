"""Choosing a model on held-out rows, measuring it, and sweeping its budget."""
