"""Installed as parlai.zoo.cem_small."""
