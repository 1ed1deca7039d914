"""`checkpoint`."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeGuard, cast

from shapegrad._autodiff.mode import Function
from shapegrad._autodiff.value import Value
from shapegrad._ops import checkpoint as recomputing
from shapegrad._tensor.custom_op import name_of
from shapegrad._tensor.tensor import AnyTensor, Tensor


def checkpoint(f: Function) -> Function:
    """`f`, saving only its arguments: the backward pass runs it again for the rest.

    The second run draws the same random numbers, and writes no buffer. `f` may read parameters,
    and may return tensors in tuples, lists and dicts.

    >>> sg.checkpoint(lambda x: x.exp().sin())(sg.zeros((2,)).trace()).tape.names()
    ['checkpoint']
    """
    if not callable(f):
        raise TypeError(
            f"checkpoint: expected a function, as in checkpoint(f)(x), got {type(f).__name__}"
        )

    @functools.wraps(f, updated=())
    def function(*args: object, **kwargs: object) -> object:
        # `f` or the caller may go on to change a list that was passed.
        kept_args, kept_kwargs = _rebuilt((args, kwargs), lambda x: x)
        results: list[object] = []

        def compute() -> list[Value]:
            if results:
                given, named = _rebuilt((kept_args, kept_kwargs), lambda x: x)
                return [x._value for x in _tensors(f(*given, **named))]
            results.append(f(*args, **kwargs))
            return [x._value for x in _tensors(results[0])]

        values = iter(recomputing.checkpoint(name_of(f), compute))
        result, results[0] = results[0], None  # the closure must not keep it
        return _rebuilt(
            result, lambda x: x if (value := next(values)) is x._value else Tensor(value)
        )

    return cast(Function, function)


def _tensors(tree: object) -> Iterator[AnyTensor]:
    if isinstance(tree, Tensor):
        yield tree
    elif _is_container(tree):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _tensors(item)


def _is_container(tree: object) -> TypeGuard[Iterable[Any]]:
    return type(tree) in (tuple, list, dict) or (isinstance(tree, tuple) and hasattr(tree, "_make"))


def _rebuilt(tree: Any, change: Callable[[AnyTensor], AnyTensor]) -> Any:
    if isinstance(tree, Tensor):
        return change(tree)
    if not _is_container(tree):
        return tree
    if isinstance(tree, dict):
        return {key: _rebuilt(item, change) for key, item in tree.items()}
    make: Any = getattr(tree, "_make", type(tree))
    return make([_rebuilt(item, change) for item in tree])
