"""The crisis guard."""
