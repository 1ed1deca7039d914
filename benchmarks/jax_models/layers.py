"""Layers as pure functions of the weights, which have PyTorch's names and shapes.

Images have their channels last, as JAX likes them.
"""

import importlib
from typing import Any

jax, jnp = importlib.import_module("jax"), importlib.import_module("jax.numpy")
Weights = dict[str, Any]

EPSILON = 1e-5
LAYOUT = "NHWC", "OIHW", "NHWC"


def _add_bias(w: Weights, name: str, x: Any) -> Any:
    return x + w[f"{name}.bias"] if f"{name}.bias" in w else x


def _standardize(x: Any, axes: tuple[int, ...]) -> Any:
    return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + EPSILON)


def linear(w: Weights, name: str, x: Any) -> Any:
    return _add_bias(w, name, x @ w[f"{name}.weight"].T)


def conv(w: Weights, name: str, x: Any, stride: int = 1) -> Any:
    weight = w[f"{name}.weight"]
    padding, groups = [(weight.shape[-1] // 2,) * 2] * 2, x.shape[-1] // weight.shape[1]
    x = jax.lax.conv_general_dilated(x, weight, (stride,) * 2, padding, None, None, LAYOUT, groups)
    return _add_bias(w, name, x)


def conv_transpose(w: Weights, name: str, x: Any) -> Any:
    """It doubles the height and the width."""
    x = jax.lax.conv_transpose(x, w[f"{name}.weight"], (2, 2), "SAME", None, LAYOUT, True)
    return _add_bias(w, name, x)


def layer_norm(w: Weights, name: str, x: Any) -> Any:
    return _add_bias(w, name, _standardize(x, (-1,)) * w[f"{name}.weight"])


def batch_norm(w: Weights, name: str, x: Any) -> Any:
    return _add_bias(w, name, _standardize(x, (0, 1, 2)) * w[f"{name}.weight"])


def group_norm(w: Weights, name: str, x: Any, groups: int) -> Any:
    standard = _standardize(x.reshape(*x.shape[:3], groups, -1), (1, 2, 4)).reshape(x.shape)
    return _add_bias(w, name, standard * w[f"{name}.weight"])


def rms_norm(w: Weights, name: str, x: Any) -> Any:
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + EPSILON) * w[f"{name}.weight"]
