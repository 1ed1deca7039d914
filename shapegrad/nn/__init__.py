"""Modules, layers and losses."""

from shapegrad.nn._activations import GELU, Identity, LeakyReLU, ReLU, Sigmoid, SiLU, Softmax, Tanh
from shapegrad.nn._attention import attention
from shapegrad.nn._convolution import conv1d, conv2d, conv_transpose2d
from shapegrad.nn._dropout import dropout
from shapegrad.nn._embedding import embedding
from shapegrad.nn._linear import Linear, linear
from shapegrad.nn._losses import (
    bce_with_logits,
    cross_entropy,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    rmse_loss,
    smooth_l1_loss,
)
from shapegrad.nn._module import Module
from shapegrad.nn._norms import batch_norm, layer_norm, rms_norm
from shapegrad.nn._pooling import avg_pool2d, max_pool2d, min_pool2d, upscale2d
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
    "attention",
    "avg_pool2d",
    "batch_norm",
    "bce_with_logits",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "linear",
    "max_pool2d",
    "min_pool2d",
    "mse_loss",
    "rms_norm",
    "rmse_loss",
    "smooth_l1_loss",
    "upscale2d",
]
