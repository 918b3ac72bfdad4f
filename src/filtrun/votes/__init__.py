"""Votes of any models, each of which reads its own block of units."""
