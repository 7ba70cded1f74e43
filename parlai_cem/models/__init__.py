"""The responders: what scores turns and writes replies."""
