"""CenterPoint in plain PyTorch: the network, its decode, and checkpoint import."""
