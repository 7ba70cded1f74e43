"""Installed as parlai.agents.cem, where `-m cem` looks."""
