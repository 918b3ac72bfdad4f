"""The vector type, selection within a row, and how kernels are compiled."""
