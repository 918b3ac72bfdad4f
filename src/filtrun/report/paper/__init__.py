"""The figures of `filtrun reproduce`. Each is drawn from one table of numbers."""
