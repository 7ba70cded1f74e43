"""Model files, the hub and the zoo."""
