"""Regressors whose predictions come with a proven band."""
