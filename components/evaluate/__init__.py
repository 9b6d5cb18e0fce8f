"""Test metrics, predictions and the report."""
