"""Comparisons between systems: automatic, and by human raters."""
