"""`checkpoint`."""

import functools
from collections.abc import Callable
from typing import Any, cast

from shapegrad._core.context import Function
from shapegrad._rules.trees import tree_leaves, tree_map
from shapegrad._tensor.custom_op import name_of
from shapegrad._tensor.recompute import Recording
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._module import Module, Wrapper

__all__ = ["checkpoint"]


def checkpoint(f: Function) -> Function:
    """Wraps a function or a module so that the backward pass recomputes its intermediate values.

    Only the arguments are saved, which trades time for memory. The second run draws the same random
    numbers, and writes no buffer.

    Args:
        f: A function or a module. It may read parameters, and may return tensors in tuples, lists
            and dicts.

    Returns:
        A function that is called like `f`. For a module, it is a module with the same state names.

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
        return tree_map(lambda x: x, arguments, Tensor)

    kept = as_given((args, kwargs))

    def again() -> list[AnyTensor]:
        positional, named = as_given(kept)
        return tree_leaves(f(*positional, **named), Tensor)

    with Recording() as recording:
        result = f(*args, **kwargs)
    outputs = iter(recording.forget(tree_leaves(result, Tensor), again, name_of(f)))
    return tree_map(lambda _: next(outputs), result, Tensor)
