"""Metrics, and comparisons between systems: automatic, and by raters."""
