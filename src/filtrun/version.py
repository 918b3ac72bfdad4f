"""The number of this release. The build reads it here, and importlib.metadata is slow to load."""

VERSION = "0.3.0"
