"""PyTorch models as tile programs."""
