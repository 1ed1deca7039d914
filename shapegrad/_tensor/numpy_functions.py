"""NumPy's functions on tensors, such as `np.mean(x)`.

Left to themselves, many would call the tensor's method of the same name, with arguments that only
an array's method takes. So they are given arrays.
"""

import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from shapegrad._core.value import Value
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.trees import tree_map

# These read only the shape, or give a tensor on the same tape, so they also take a traced one.
_TAKE_TENSORS: set[object] = {np.shape, np.ndim, np.size, np.diag_indices_from}
_TAKE_TENSORS |= {np.tril_indices_from, np.triu_indices_from}
_TAKE_TENSORS |= {np.flip, np.repeat, np.rollaxis, np.squeeze, np.trim_zeros}

_without_dispatch = np.empty(0).__array_function__


def call(
    function: Callable[..., Any],
    types: Collection[Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> Any:
    """`types` are those of the arguments that have an `__array_function__`."""
    others = (x for x in types if not issubclass(x, Value))
    if any(x.__array_function__ is not np.ndarray.__array_function__ for x in others):
        return NotImplemented  # another library's array decides
    if function in _TAKE_TENSORS:
        with contextlib.suppress(TypeError, ShapeError):  # as for `np.repeat(x, [1, 2])`
            return _without_dispatch(function, (), args, kwargs)
    args, kwargs = tree_map(np.asarray, (args, kwargs), Value)
    return _without_dispatch(function, (), args, kwargs)
