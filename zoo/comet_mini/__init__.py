"""The weights of `--comet mini`."""
