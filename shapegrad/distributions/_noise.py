"""Standard normal noise, as quick as a training step needs it.

The stream of `randn` is sequential. In `f32`, this makes each pair of numbers from one word by the
Box-Muller transform, so it runs on vectors and on threads. It computes in `f64` and then rounds,
which hides the last bits in which the devices differ.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import to_shape
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments
from shapegrad._ops.random import Rng, bind_random, generator, whole
from shapegrad._ops.samplers import like_a_number
from shapegrad._ops.sampling import randn
from shapegrad._rules.dtypes import f32
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._tensor.tensor import AnyTensor


@kernel("normal_noise")
def _KERNEL(xp: Namespace, drawn: Array, shape: Sizes) -> Array:
    count = math.prod(shape)
    words = generator(drawn).bit_generator.random_raw((count + 1) // 2)
    radii = np.sqrt(-2 * np.log(((words >> 24) + 0.5) * 2**-40))  # which reach 7.5
    angles = ((words & 0xFFFFFF) + 0.5) * (math.pi * 2**-23)
    pairs = np.stack([radii * np.cos(angles), radii * np.sin(angles)], -1)
    return xp.asarray(pairs.ravel()[:count].reshape(shape).astype(np.float32))


def _infer(op: str, drawn: TensorSpec, **made: Any) -> Inferred:
    out = arguments.new_spec(op, **made)
    return out, {"shape": out.shape}


_NOISE = Primitive(
    "normal_noise",
    _infer,
    _KERNEL,
    batch=lambda batch, drawn, shape: to_shape(batch, whole(drawn), shape),
)


def normal_noise(shape: Shape, like: AnyTensor, rng: Rng | None) -> AnyTensor:
    """Draws standard normal noise, in the dtype and on the device of `like`."""
    if like.dtype is f32:
        return bind_random(_NOISE, rng, shape=shape, **arguments.placement(like))
    return like_a_number(randn(shape, like.dtype, like.device, rng=rng))
