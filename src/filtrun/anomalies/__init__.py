"""The anomaly detector, which learns from normal rows alone."""
