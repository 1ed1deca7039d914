"""A step of a graph that returns to the user's Python, as a `custom_op` that uses NumPy does."""

from collections.abc import Callable, Sequence
from typing import Any

from shapegrad._backends.backend import Array, Kernel, Run
from shapegrad._backends.observer import current
from shapegrad._core.bind import EAGER
from shapegrad._core.context import changed, context
from shapegrad._core.primitive import Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._core.value import new_tensor
from shapegrad._rules.errors import CompileError
from shapegrad._rules.trees import tree_leaves, tree_map
from shapegrad._tensor.tensor import AnyTensor, Tensor


class Callback:
    """`function(*args)`, with other data in the tensors of `args`. It holds none of their own."""

    def __init__(self, name: str, function: Callable[..., Any], args: Sequence[object]) -> None:
        self.name, self._function, self._mode = name, function, context.grad_mode
        self._is_bf16 = context.products_in_bf16
        self.args = tree_map(lambda x: new_tensor(None, x._spec, x._status), args, Tensor)
        self.specs: list[TensorSpec | None] | None = None  # of its results
        self.first: list[Array] | None = None  # its results in the capture, for that call's replay

    def call(self, arrays: Sequence[Array]) -> list[AnyTensor | None]:
        # The function may keep its tensors, and a replay uses their memory again.
        copies = (array.copy() for array in arrays)
        args = tree_map(lambda x: new_tensor(next(copies), x._spec, x._status), self.args, Tensor)
        results: list[AnyTensor | None] = self._function(*args)
        specs = [None if x is None else x._spec for x in results]
        if self.specs is not None and _contents(specs) != _contents(self.specs):
            raise CompileError(
                f"{self.name}: inside a compiled function, it gave another shape or dtype than at "
                "the capture: give one that follows from its arguments' shapes, or call it outside"
            )
        self.specs = specs
        return results

    def __call__(self, xp: Any, arrays: Sequence[Array]) -> tuple[Array, ...]:
        results = self.first
        if results is None:
            observer = current.observer
            try:
                current.observer = None
                with changed(
                    interpreter=EAGER, grad_mode=self._mode, products_in_bf16=self._is_bf16
                ):
                    results = [x._array for x in tree_leaves(self.call(arrays), Tensor)]
            finally:
                current.observer = observer
        return tuple(xp.array(x, order="C") for x in results)


def _contents(specs: Sequence[TensorSpec | None]) -> list[object]:
    """Specs compare by identity, and `spec_of` makes a new one once its cache has dropped one."""
    return [x and (x.shape, x.dtype, x.backend) for x in specs]


def _infer(op: str, *inputs: TensorSpec, callback: Callback) -> list[TensorSpec]:
    return [spec for spec in callback.specs or () if spec is not None]


def _lower(run: Run, inputs: list[Array], callback: Callback) -> Array:
    return run(PYTHON, list(inputs), callback)


PYTHON = Kernel(
    "python", lambda xp, arrays, callback: callback(xp, arrays), is_quiet=True, is_check=True
)
CALLBACK = Primitive("python", _infer, lower=_lower, makes_data=True)
