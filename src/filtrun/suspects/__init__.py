"""Naming the units of a row that do not agree with the rest of it."""
