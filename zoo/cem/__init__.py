"""Installed as parlai.zoo.cem."""
