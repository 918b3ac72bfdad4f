"""The base classes, the registry, model files, and a folder for each family of models."""
