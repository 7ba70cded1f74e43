"""Commonsense inferences about what a speaker said."""
