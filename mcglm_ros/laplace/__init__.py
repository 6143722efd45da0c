"""The KFAC Laplace posterior over the weights, and its propagation to boxes."""
