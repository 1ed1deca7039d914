"""Rotary positions (Su et al., 2021)."""

import math
from typing import Any

from shapegrad._backends.backend import Kernel
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats, same_device, shape_of
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments, create
from shapegrad._ops.families import in_shape, sum_to
from shapegrad._ops.join import concat, stack
from shapegrad._rules import dtypes, functional
from shapegrad._rules.dtypes import f64, i64
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import D, E, S

__all__ = ["rotary"]


def _infer(
    op: str,
    x: TensorSpec,
    positions: TensorSpec,
    frequencies: Any,
    *,
    base: float,
    interleaved: bool,
    inverse: bool,
) -> Inferred:
    out = same_device(op, floats(op, x, frequencies), positions)
    dtypes.indices(op, positions.dtype)
    functional.rotary(op, x.shape, positions.shape, shape_of(frequencies))
    base, interleaved = (
        arguments.number(op, "base", base),
        arguments.flag(op, "interleaved", interleaved),
    )
    if isinstance(base, float) and not 0 < base < math.inf:
        raise ValueError(f"{op}: base must be positive and finite, got {base}")
    return out, {"base": base, "interleaved": interleaved, "inverse": inverse}


def _pairs(x: AnyTensor, interleaved: bool) -> tuple[AnyTensor, AnyTensor]:
    half = x.shape[-1] // 2
    return (x[..., ::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])


def _column(positions: AnyTensor, x: AnyTensor, inverse: bool) -> AnyTensor:
    """The positions, with the dtype and all the axes of `x`."""
    shape = (1,) * (x.ndim - 1 - positions.ndim) + (*positions.shape, 1)
    column = in_shape(shape, positions.astype(x.dtype))
    return -column if inverse else column


def _rotated(
    x: AnyTensor,
    positions: AnyTensor,
    frequencies: Any,
    base: float,
    interleaved: bool,
    inverse: bool,
) -> AnyTensor:
    half = x.shape[-1] // 2
    if frequencies is None:
        exponents = create.arange(half, dtype=f64, device=x.device) / -half
        frequencies = (base**exponents).astype(x.dtype)
    angles = _column(positions, x, inverse) * in_shape((1,) * (x.ndim - 1) + (half,), frequencies)
    (first, second), cos, sin = _pairs(x, interleaved), angles.cos(), angles.sin()
    rotated = [first * cos - second * sin, second * cos + first * sin]
    return in_shape(x.shape, stack(rotated, -1)) if interleaved else concat(rotated, -1)


def _rotated_back(g: AnyTensor, positions: AnyTensor, frequencies: Any, call: Call) -> AnyTensor:
    params = call.params | {"inverse": not call.params["inverse"]}
    return bind(_ROTARY, g, positions, frequencies, **params)


def _frequencies_vjp(
    g: AnyTensor, out: AnyTensor, positions: AnyTensor, interleaved: bool, inverse: bool
) -> AnyTensor:
    (first, second), (of_first, of_second) = _pairs(out, interleaved), _pairs(g, interleaved)
    of_angles = of_second * first - of_first * second
    return sum_to(of_angles * _column(positions, out, inverse), first.shape[-1:])


_ROTARY: Primitive = Primitive(
    "rotary",
    _infer,
    Kernel("rotary"),
    [_rotated_back, None, _frequencies_vjp],
    decompose=_rotated,
    optional=["frequencies"],
)


def _counted_from(start: Any, length: Any, device: Any) -> AnyTensor:
    if isinstance(start, Tensor):
        dtypes.indices("rotary", start.dtype)
        return create.arange(length, device=device) + start.astype(i64)
    first = arguments.integer("rotary", start, "positions, unless it is a tensor,")
    return create.arange(first, first + length, dtype=i64, device=device)


def rotary(
    x: Tensor[S, E, D, Any],
    positions: Tensor[Any, Any, D, Any] | int = 0,
    base: float = 10000.0,
    *,
    interleaved: bool = False,
    frequencies: Tensor[Any, E, D, Any] | None = None,
) -> Tensor[S, E, D, Any]:
    """Applies rotary position embeddings, which rotate pairs of features according to position.

    The angle is in proportion to the row's position, so the product of a query and a key depends
    only on how far apart they are.

    Args:
        x: Queries or keys, a `Float` tensor of shape `(..., length, width)` with an even width.
        positions: The position of the first row, as an int or a scalar tensor. Or an `Int` tensor
            with each row's position, as from `KVCache.positions`: it is `(length,)`, or has every
            axis of `x` but the last, as in `(batch, 1, length)`.
        base: Pair `i` turns by `position * base ** (-2 * i / width)`. It is `rope_theta` in a
            model's config.
        interleaved: Whether a pair is two neighbours, as in GPT-J. By default feature `i` pairs
            with `i + width // 2`, as in Hugging Face's Llama.
        frequencies: A tensor of shape `(width // 2,)` that replaces the powers of `base`, for a
            model that scales those.

    Returns:
        A tensor of the shape of `x`.

    >>> rotated = nn.rotary(sg.tensor([[1.0, 0.0], [1.0, 0.0]]))
    >>> [[round(x, 2) for x in row] for row in rotated.tolist()]
    [[1.0, 0.0], [0.54, 0.84]]
    """
    if not isinstance(positions, Tensor) or not positions.ndim:
        length = functional.rotary("rotary", checked_tensor("rotary", x).shape, None, None)[-2]
        positions = _counted_from(positions, length, x.device)
    return bind(
        _ROTARY, x, positions, frequencies, base=base, interleaved=interleaved, inverse=False
    )
