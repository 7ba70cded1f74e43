"""Installed as parlai.zoo.coral_large."""
