"""Whole jobs: choosing a model, the audit, the demo, reproducing the paper."""
