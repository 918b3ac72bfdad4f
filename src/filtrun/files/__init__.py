"""Tables on disk: reading and writing them, and nothing else."""
