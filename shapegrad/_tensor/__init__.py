"""`Tensor`, and the public side of differentiation."""
