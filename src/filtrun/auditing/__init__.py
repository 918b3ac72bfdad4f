"""Running an audit: a model under attacks and faults."""
