"""What the backends that keep their state in PyTorch tensors share."""
