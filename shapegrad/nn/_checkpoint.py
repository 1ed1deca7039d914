"""`checkpoint`."""

import functools
from collections.abc import Callable
from typing import Any, cast

from shapegrad._autodiff.mode import Function
from shapegrad._autodiff.value import Value
from shapegrad._ops import checkpoint as recomputing
from shapegrad._tensor.custom_op import name_of
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._tensor.trees import mapped, tensors_in
from shapegrad.nn._module import Module, Wrapper


def checkpoint(f: Function) -> Function:
    """`f`, saving only its arguments: the backward pass runs it again for the rest.

    The second run draws the same random numbers, and writes no buffer. `f` may read parameters,
    and may return tensors in tuples, lists and dicts. Of a module it gives a module.

    >>> sg.checkpoint(lambda x: x.exp().sin())(sg.zeros((2,)).trace()).tape.names()
    ['checkpoint']
    """
    if not callable(f):
        raise TypeError(
            f"checkpoint: expected a function, as in checkpoint(f)(x), got {type(f).__name__}"
        )
    if isinstance(f, Module):
        return cast(Function, Checkpointed(f))

    @functools.wraps(f, updated=())
    def function(*args: object, **kwargs: object) -> object:
        return _call(f, args, kwargs)

    return cast(Function, function)


class Checkpointed(Wrapper):
    def __call__(self, *args: object, **kwargs: object) -> object:
        return _call(cast(Any, self.module), args, kwargs)


def _call(f: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    def as_given(arguments: object) -> Any:  # `f` or its caller may go on to change a list
        return mapped(lambda x: x, arguments)

    kept = as_given((args, kwargs))

    def again() -> list[Value]:
        positional, named = as_given(kept)
        return [x._value for x in tensors_in(f(*positional, **named))]

    with recomputing.Recording() as recording:
        result = f(*args, **kwargs)
    values = iter(recording.forget([x._value for x in tensors_in(result)], again, name_of(f)))

    def replaced(x: AnyTensor) -> AnyTensor:
        value = next(values)
        return x if value is x._value else Tensor(value)

    return mapped(replaced, result)
