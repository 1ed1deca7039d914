"""Optimizers and schedules."""

from shapegrad.optim._adam import Adam, AdamW
from shapegrad.optim._optimizer import Group, Optimizer
from shapegrad.optim._rmsprop import RMSprop
from shapegrad.optim._schedules import cosine, linear, step_decay
from shapegrad.optim._sgd import SGD

__all__ = [
    "SGD", "Adam", "AdamW", "Group", "Optimizer", "RMSprop", "cosine", "linear", "step_decay",
]  # fmt: skip
