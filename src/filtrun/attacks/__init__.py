"""Black-box search and simulated faults, which see a model only by its public methods."""
