"""Anomalies, skew, drift and row checks: the gate."""
