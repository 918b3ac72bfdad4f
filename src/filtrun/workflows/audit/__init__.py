"""The audit: how a model fares under faults and attacks, and what is proved of it."""
