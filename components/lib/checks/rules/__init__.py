"""The rules that tell a broken column from one that has only drifted.

A rule fails a column only if a metric lies well outside its range in the history's windows of the same size, and the
difference is statistically significant. The thresholds were tuned on real histories: see benchmarks/data_gates.py.
"""
