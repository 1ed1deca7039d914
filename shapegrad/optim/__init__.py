"""Optimizers."""

from shapegrad.optim._adamw import AdamW
from shapegrad.optim._optimizer import Optimizer
from shapegrad.optim._sgd import SGD

__all__ = ["SGD", "AdamW", "Optimizer"]
