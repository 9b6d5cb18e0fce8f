"""Logging runs to MLflow, and registering pushed versions there."""
