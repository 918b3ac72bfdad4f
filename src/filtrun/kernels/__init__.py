"""Compiled loops: plain arrays in and out."""
