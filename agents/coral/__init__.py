"""Installed as parlai.agents.coral, where `-m coral` looks."""
