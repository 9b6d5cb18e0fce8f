"""Tracing the user's transform into a graph from raw columns to derived ones."""
