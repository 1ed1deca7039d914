"""Modules, layers and losses."""

from shapegrad.nn._activations import (
    GELU,
    Identity,
    LeakyReLU,
    PReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
)
from shapegrad.nn._attention import MultiheadAttention, attention
from shapegrad.nn._containers import AddInto, Residual, Sequential, SplitInto
from shapegrad.nn._conv_layers import Conv1d, Conv2d, ConvTranspose2d
from shapegrad.nn._convolution import conv1d, conv2d, conv_transpose2d
from shapegrad.nn._dropout import Dropout, dropout
from shapegrad.nn._embedding import Embedding, embedding
from shapegrad.nn._flatten import Flatten, Unflatten
from shapegrad.nn._layer import Layer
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
from shapegrad.nn._norm_layers import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm, RMSNorm
from shapegrad.nn._norms import batch_norm, layer_norm, rms_norm
from shapegrad.nn._pool_layers import (
    AvgPool2d,
    GlobalAvgPool2d,
    GlobalMaxPool2d,
    GlobalMinPool2d,
    MaxPool2d,
    MinPool2d,
    Upscale2d,
)
from shapegrad.nn._pooling import avg_pool2d, max_pool2d, min_pool2d, upscale2d
from shapegrad.nn._recurrent import GRU, LSTM, LSTMState
from shapegrad.nn._state import Buffer, Parameter
from shapegrad.nn._summary import summary
from shapegrad.nn._transformer import Transformer, TransformerDecoderLayer, TransformerEncoderLayer

__all__ = [
    "GELU",
    "GRU",
    "LSTM",
    "AddInto",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Buffer",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAvgPool2d",
    "GlobalMaxPool2d",
    "GlobalMinPool2d",
    "GroupNorm",
    "Identity",
    "LSTMState",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "MaxPool2d",
    "MinPool2d",
    "Module",
    "MultiheadAttention",
    "PReLU",
    "Parameter",
    "RMSNorm",
    "ReLU",
    "Residual",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "SplitInto",
    "Tanh",
    "Transformer",
    "TransformerDecoderLayer",
    "TransformerEncoderLayer",
    "Unflatten",
    "Upscale2d",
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
    "summary",
    "upscale2d",
]
