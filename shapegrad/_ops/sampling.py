"""Drawing from distributions."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from shapegrad._backends.backend import Array, Namespace, Run, kernel
from shapegrad._backends.devices import backend_of
from shapegrad._core.batching import Batch, to_shape
from shapegrad._core.memory import detach
from shapegrad._core.numbers import Scalar, check_fits
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.domains import PROBABILITY, check_domain
from shapegrad._ops.random import Rng, bind_random, generator, whole
from shapegrad._ops.samplers import as_tensor, drawn_spec, sampler
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import f64, i64
from shapegrad._types.annotations import (
    AnyShape,
    AnyTensor,
    D,
    DeviceT,
    DTypeT,
    E,
    IntT,
    OfData,
    P,
    S,
    Tensor,
)
from shapegrad._types.dims import OpenShape

__all__ = [
    "bernoulli", "multinomial", "rand", "rand_like", "randint", "randn", "randn_like", "randperm",
]  # fmt: skip


@kernel("random")
def _RANDOM(xp: Namespace, drawn: Array, method: str, bounds: shapes.Sizes, *form: object) -> Array:
    return xp.asarray(getattr(generator(drawn), method)(*bounds, *form))


def _drawing(out: TensorSpec, method: str, *bounds: int) -> Inferred:
    dtype = arguments.array_dtype(out.dtype)
    return out, {"method": method, "bounds": bounds, "shape": out.shape, "dtype": dtype}


def _infer_floats(op: str, drawn: TensorSpec, **made: Any) -> Inferred:
    out = arguments.new_spec(op, **made)
    dtypes.requested(op, out.dtype)
    return _drawing(out, "standard_normal" if op == "randn" else "random")


def _infer_randint(op: str, drawn: TensorSpec, *, low: int, high: int, **made: Any) -> Inferred:
    out = arguments.new_spec(op, **made)
    dtypes.requested(op, out.dtype, dtypes.Int)
    low, high = (arguments.integer(op, end, "a bound") for end in (low, high))
    if low >= high:
        raise ValueError(f"randint: low must be below high, got {low} and {high}")
    for end in (low, high - 1):
        check_fits(op, end, out.dtype)
    return _drawing(out, "integers", low, high)


def _batch(batch: Batch, drawn: AnyTensor, shape: shapes.Shape) -> Any:
    return to_shape(batch, whole(drawn), shape)


_RANDN = Primitive("randn", _infer_floats, _RANDOM, batch=_batch, makes_data=True)
_RAND = Primitive("rand", _infer_floats, _RANDOM, batch=_batch, makes_data=True)
_RANDINT = Primitive("randint", _infer_randint, _RANDOM, batch=_batch, makes_data=True)


def randn(
    shape: int | OpenShape,
    dtype: type[DTypeT] | None = None,
    device: DeviceT | None = None,
    *,
    rng: Rng | None = None,
) -> Tensor[AnyShape, DTypeT, DeviceT]:
    """Draws from the standard normal distribution, of mean 0 and variance 1.

    Args:
        shape: The shape of the result: a tuple of sizes, or an int for a vector.
        dtype: The dtype of the result: `f32`, which is the default, or `f64`.
        device: The device of the result, the CPU by default.
        rng: The stream to draw from. By default it is the thread's, which `sg.seed` restarts.

    Returns:
        A new tensor of shape `shape`.

    >>> x = sg.randn((100, 100))
    >>> x.shape, round(x.std().item(), 1)
    ((100, 100), 1.0)
    """
    return bind_random(_RANDN, rng, shape=shape, dtype=dtype, backend=backend_of("randn", device))


def rand(
    shape: int | OpenShape,
    dtype: type[DTypeT] | None = None,
    device: DeviceT | None = None,
    *,
    rng: Rng | None = None,
) -> Tensor[AnyShape, DTypeT, DeviceT]:
    """Draws uniformly from the interval `[0, 1)`.

    Args:
        shape: The shape of the result: a tuple of sizes, or an int for a vector.
        dtype: The dtype of the result: `f32`, which is the default, or `f64`.
        device: The device of the result, the CPU by default.
        rng: The stream to draw from. By default it is the thread's, which `sg.seed` restarts.

    Returns:
        A new tensor of shape `shape`.

    >>> x = sg.rand((100, 100))
    >>> x.shape, round(x.mean().item(), 1)
    ((100, 100), 0.5)
    """
    return bind_random(_RAND, rng, shape=shape, dtype=dtype, backend=backend_of("rand", device))


def randn_like(x: Tensor[S, E, D, Any], /, *, rng: Rng | None = None) -> Tensor[S, E, D]:
    """Draws from the standard normal distribution, with the shape, dtype and device of `x`.

    Args:
        x: A `Float` tensor of any shape.
        rng: The stream to draw from. By default it is the thread's, which `sg.seed` restarts.

    Returns:
        A new tensor like `x`. It is a constant even if `x` is on a tape.

    >>> noise = sg.randn_like(sg.zeros((2, 3), sg.f64))
    >>> noise.shape, noise.dtype
    ((2, 3), f64)
    """
    floats("randn_like", checked_tensor("randn_like", x)._spec)
    return bind_random(_RANDN, rng, shape=x.shape, **arguments.placement(x))


def rand_like(x: Tensor[S, E, D, Any], /, *, rng: Rng | None = None) -> Tensor[S, E, D]:
    """Draws uniformly from the interval `[0, 1)`, with the shape, dtype and device of `x`.

    Args:
        x: A `Float` tensor of any shape.
        rng: The stream to draw from. By default it is the thread's, which `sg.seed` restarts.

    Returns:
        A new tensor like `x`. It is a constant even if `x` is on a tape.

    >>> noise = sg.rand_like(sg.zeros((2, 3), sg.f64))
    >>> noise.shape, noise.dtype
    ((2, 3), f64)
    """
    floats("rand_like", checked_tensor("rand_like", x)._spec)
    return bind_random(_RAND, rng, shape=x.shape, **arguments.placement(x))


def randint(
    low: int,
    high: int,
    shape: int | OpenShape,
    dtype: type[IntT] | None = None,
    device: DeviceT | None = None,
    *,
    rng: Rng | None = None,
) -> Tensor[AnyShape, IntT, DeviceT]:
    """Draws ints uniformly from `low` up to but not including `high`.

    Args:
        low: The smallest int that can be drawn.
        high: One more than the largest int that can be drawn. It must be above `low`.
        shape: The shape of the result: a tuple of sizes, or an int for a vector.
        dtype: The `Int` dtype of the result, `i64` by default.
        device: The device of the result, the CPU by default.
        rng: The stream to draw from. By default it is the thread's, which `sg.seed` restarts.

    Returns:
        A new tensor of shape `shape`.

    >>> sg.randint(2, 5, (1000,)).unique().tolist()
    [2, 3, 4]
    """
    kind, backend = i64 if dtype is None else dtype, backend_of("randint", device)
    return bind_random(_RANDINT, rng, low=low, high=high, shape=shape, dtype=kind, backend=backend)


def _shuffled(generator: np.random.Generator, shape: shapes.Sizes, dtype: Any) -> Array:
    order = np.broadcast_to(np.arange(shape[-1], dtype=dtype), shape).copy()
    return generator.permuted(order, axis=-1, out=order)


_RANDPERM = sampler("randperm", _shuffled)


def randperm(
    n: int,
    dtype: type[IntT] | None = None,
    device: DeviceT | None = None,
    *,
    rng: Rng | None = None,
) -> Tensor[AnyShape, IntT, DeviceT]:
    """Draws a random permutation of the ints from 0 to `n - 1`.

    Args:
        n: How many ints there are.
        dtype: The `Int` dtype of the result, `i64` by default.
        device: The device of the result, the CPU by default.
        rng: The stream to draw from. By default it is the thread's, which `sg.seed` restarts.

    Returns:
        A tensor of shape `(n,)`.

    >>> sorted(sg.randperm(4).tolist())
    [0, 1, 2, 3]
    """
    op = "randperm"
    n, kind = arguments.integer(op, n, "n"), arguments.checked_dtype(op, dtype, i64)
    dtypes.requested(op, kind, dtypes.Int)
    if isinstance(n, int) and n > 0:
        check_fits(op, n - 1, kind)
    return bind_random(_RANDPERM, rng, shape=(n,), dtype=kind, backend=backend_of(op, device))


def coin_flips(probs: AnyTensor, shape: shapes.Shape, rng: Rng | None) -> AnyTensor:
    """Draws a `Bool` tensor. The uniform numbers are `f64`, since `f32` has steps of `2**-24`."""
    uniforms = bind_random(_RAND, rng, shape=shape, dtype=f64, backend=probs._spec.backend)
    return uniforms < probs.astype(f64)


def bernoulli(
    probs: Tensor[Any, Any, DeviceT, Any] | Scalar,
    /,
    shape: OpenShape | int | None = None,
    dtype: type[OfData] | None = None,
    device: DeviceT | None = None,
    *,
    rng: Rng | None = None,
) -> Tensor[AnyShape, OfData, DeviceT]:
    """Draws 1 with probability `probs`, and otherwise 0.

    Args:
        probs: A number or a `Float` tensor, from 0 to 1, which broadcasts to `shape`.
        shape: The shape of the result, by default that of `probs`.
        dtype: The dtype of the result, by default that of `probs`, or `f32` for a number. `bool_`
            gives a mask.
        device: The device of the result. It is that of `probs`, or for a number the CPU by default.
        rng: The stream to draw from. By default it is the thread's, which `sg.seed` restarts.

    Returns:
        A tensor of shape `shape`. It is a constant, so `probs` gets no gradient.

    >>> sg.bernoulli(sg.tensor([0.0, 1.0])).tolist()
    [0.0, 1.0]
    >>> sg.bernoulli(0.15, (8, 128), sg.bool_).shape
    (8, 128)
    """
    out = drawn_spec("bernoulli", [probs], shape, dtype, device)
    probs = detach(as_tensor("bernoulli", probs, f64, out.backend))
    check_domain("bernoulli", "probs", probs, PROBABILITY, "for logits, apply sigmoid() first")
    drawn: AnyTensor = coin_flips(probs, out.shape, rng).astype(out.dtype)
    return drawn


@kernel("multinomial")
def _CHOOSE(xp: Namespace, weights: Array, uniforms: Array, n: int, replacement: bool) -> Array:
    if not xp.all(xp.isfinite(weights) & (weights >= 0)):
        raise ValueError(
            "multinomial: a probability is negative or not finite: apply softmax first"
        )
    needed = 1 if replacement else n
    if xp.any(xp.count_nonzero(weights, axis=-1) < needed):
        raise ValueError(
            f"multinomial: a row has fewer than {needed} classes of positive probability"
            + (": pass replacement=True" if needed > 1 else "")
        )
    wide = weights.astype(xp.float64)
    if not replacement:  # the `n` smallest of `Exponential(1) / weight`, compared as logarithms
        keys = xp.where(wide > 0, xp.log(-xp.log1p(-uniforms)) - xp.log(wide), xp.inf)
        return xp.argsort(keys, -1)[..., :n].astype(xp.int64)
    if n == 1 and wide.size:  # the same as below, without a loop over the rows
        ends = xp.cumsum(wide / xp.max(wide, -1, keepdims=True), -1)
        return xp.sum(ends / ends[..., -1:] <= uniforms, -1, dtype=xp.int64, keepdims=True)
    drawn = xp.empty(uniforms.shape, xp.int64)
    for row in itertools.product(*map(range, wide.shape[:-1])):
        ends = xp.cumsum(wide[row] / wide[row].max())
        drawn[row] = xp.searchsorted(ends / ends[-1], uniforms[row], "right")
    return drawn


def _infer_multinomial(
    op: str, probs: TensorSpec, drawn: TensorSpec, *, n: int, replacement: bool
) -> Inferred:
    floats(op, probs)
    n, replacement = arguments.integer(op, n, "n"), arguments.flag(op, "replacement", replacement)
    out = probs.with_shape(shapes.multinomial(probs.shape, n, replacement)).with_dtype(i64)
    return out, {"n": n, "replacement": replacement or n == 1}  # one draw then needs no sorting


def _multinomial(
    run: Run, probs: Array, drawn: Array, n: int, replacement: bool, call: Call
) -> Array:
    shape = call.outputs[0].shape if replacement else probs.shape
    uniforms = run(_RANDOM, drawn, "random", (), shape, arguments.array_dtype(f64))
    return run(_CHOOSE, probs, uniforms, n, replacement)


def _batch_multinomial(batch: Batch, probs: AnyTensor, drawn: AnyTensor) -> Any:
    return batch.rebind(batch.full(probs), whole(drawn) if batch.has(drawn) else drawn)


_MULTINOMIAL = Primitive(
    "multinomial", _infer_multinomial, batch=_batch_multinomial, lower=_multinomial
)


def multinomial(
    probs: Tensor[Any, Any, D, P], /, n: int, replacement: bool = False, *, rng: Rng | None = None
) -> Tensor[AnyShape, i64, D, P]:
    """Draws `n` class indices from each row of `probs`, in proportion to its elements.

    Args:
        probs: A `Float` tensor of shape `(..., classes)`, which is finite and not negative. A row
            need not sum to 1, but may not be all zeros.
        n: How many indices to draw from each row.
        replacement: Whether an index may be drawn again. Otherwise each row needs at least `n`
            positive elements.
        rng: The stream to draw from. By default it is the thread's, which `sg.seed` restarts.

    Returns:
        An `i64` tensor of shape `(..., n)`.

    >>> sg.multinomial(sg.tensor([[0.0, 5.0, 0.0], [0.0, 0.0, 1.0]]), 2, replacement=True).tolist()
    [[1, 1], [2, 2]]
    """
    return bind_random(_MULTINOMIAL, rng, probs, n=n, replacement=replacement)
