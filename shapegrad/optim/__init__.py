"""Optimizers and schedules."""

from shapegrad.optim._adagrad import Adagrad
from shapegrad.optim._adam import Adam, AdamW
from shapegrad.optim._custom import Step
from shapegrad.optim._lbfgs import LBFGS
from shapegrad.optim._muon import Muon
from shapegrad.optim._optimizer import Group, Optimizer, Rate, Trainable
from shapegrad.optim._rmsprop import RMSprop
from shapegrad.optim._schedules import cosine, linear, step_decay
from shapegrad.optim._sgd import SGD
from shapegrad.optim._sparse_adam import SparseAdam

__all__ = [
    "LBFGS", "SGD", "Adagrad", "Adam", "AdamW", "Group", "Muon", "Optimizer", "RMSprop", "Rate",
    "SparseAdam", "Step", "Trainable", "cosine", "linear", "step_decay",
]  # fmt: skip
