"""What the random operations with parameters share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from shapegrad._backends.backend import Array, Backend, Kernel, Namespace
from shapegrad._backends.devices import backend_of
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind
from shapegrad._core.numbers import SCALAR_TYPES
from shapegrad._core.primitive import Inferred, Primitive, Rule
from shapegrad._core.spec import TensorSpec, floats, same_device, spec_of
from shapegrad._core.status import PLAIN
from shapegrad._core.value import alias, checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.families import FULL, Elementwise
from shapegrad._ops.random import generator, whole
from shapegrad._rules import shapes
from shapegrad._rules.dtypes import DType, f32
from shapegrad._rules.shapes import Shape
from shapegrad._types.annotations import AnyTensor


def like_a_number(x: AnyTensor) -> AnyTensor:
    """An alias of `x` that, like a Python number, does not count as data. So a result computed from
    it and from parameters alone can still join a tape."""
    return alias(x, PLAIN, None)


def as_tensor(op: str, x: Any, dtype: type[DType], backend: Backend) -> AnyTensor:
    """A tensor as it is, or a number as a tensor of this dtype and device."""
    if isinstance(x, SCALAR_TYPES):
        return like_a_number(bind(FULL, x, name=op, shape=(), dtype=dtype, backend=backend))
    return checked_tensor(op, x)


def drawn_spec(
    op: str, parameters: Sequence[object], shape: Any, dtype: Any, device: Any
) -> TensorSpec:
    """The spec of a sample. A shape, dtype or device that is `None` follows from the tensors among
    the distribution's one or two parameters."""
    specs = [checked_tensor(op, x)._spec for x in parameters if not isinstance(x, SCALAR_TYPES)]
    like = floats(op, *specs) if specs else spec_of((), f32, backend_of(op, device))
    if device is not None:
        same_device(op, like, spec_of((), f32, backend_of(op, device)))
    own = shapes.broadcast(op, specs[0].shape, specs[-1].shape) if specs else ()
    out = arguments.new_spec(op, own if shape is None else shape, dtype or like.dtype, like.backend)
    shapes.covered(op, out.shape, "a parameter", own, "the result")
    return out


def sampler(name: str, draw: Callable[..., Array], vjp: Sequence[Rule] | None = None) -> Primitive:
    """An operation that draws on the host, so that every device gets the same numbers.

    `draw(generator, shape, dtype, *parameters)` computes on NumPy's arrays. The caller has checked
    that the parameters broadcast to `shape`. Without a `vjp` for them, the result is a constant.
    """

    def infer(op: str, *given: TensorSpec, **made: Any) -> Inferred:
        out = arguments.new_spec(op, **made)
        dtype = arguments.array_dtype(out.dtype)
        return out, {"shape": out.shape, "dtype": dtype, "to_host": out.backend.to_host}

    def run(xp: Namespace, given: list[Array], shape: Shape, dtype: Any, to_host: Rule) -> Array:
        *parameters, drawn = given
        return xp.asarray(draw(generator(drawn), shape, dtype, *map(to_host, parameters)), dtype)

    kernel = Kernel(name, run)
    if vjp is None:
        return Primitive(name, infer, kernel, batch=_batch, makes_data=True)
    return Elementwise(name, infer, kernel, vjp, batch=_batch, absorbs=True)


def _batch(batch: Batch, inputs: Sequence[Any], shape: Shape) -> Any:
    *parameters, drawn = inputs
    aligned = (batch.aligned(x, len(shape)) for x in parameters)
    drawn = whole(drawn) if batch.has(drawn) else drawn
    return batch.rebind(*aligned, drawn, shape=(batch.size, *shape))
