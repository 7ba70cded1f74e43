"""The weights of the crisis guard."""
