"""Whole jobs on files: fitting, choosing, predicting and attacking."""
