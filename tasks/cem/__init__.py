"""Installed as parlai.tasks.cem."""
