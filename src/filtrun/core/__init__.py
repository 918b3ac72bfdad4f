"""The schema, units, result types, and the wrapper that checks every attack."""
