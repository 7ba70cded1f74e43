"""Plain PyTorch parts that the models share."""
