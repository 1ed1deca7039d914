"""Modules, layers and losses."""

from shapegrad.nn._activations import GELU, Identity, LeakyReLU, ReLU, Sigmoid, SiLU, Softmax, Tanh
from shapegrad.nn._linear import Linear, linear
from shapegrad.nn._losses import cross_entropy, mse_loss
from shapegrad.nn._module import Module
from shapegrad.nn._sequential import Sequential
from shapegrad.nn._state import Buffer, Parameter

__all__ = [
    "GELU",
    "Buffer",
    "Identity",
    "LeakyReLU",
    "Linear",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "cross_entropy",
    "linear",
    "mse_loss",
]
