"""Turns and conversations, the readers of people's files, and text."""
