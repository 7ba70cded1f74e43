"""Installed as parlai.zoo.coral."""
