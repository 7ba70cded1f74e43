"""Coral: a pretrained language model tuned to listen."""
