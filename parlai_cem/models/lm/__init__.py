"""A pretrained language model with adapters."""
