"""`detect_anomaly`."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad._backends.backend import Kernel
from shapegrad._backends.cpu import CPU
from shapegrad._core.context import Interpreter, Scope, changed, context
from shapegrad._core.gradients import GradientStore
from shapegrad._core.memory import inspect_values, upload
from shapegrad._core.primitive import Call
from shapegrad._core.tape import Node
from shapegrad._core.value import Value
from shapegrad._rules.errors import AnomalyError, users_line
from shapegrad._rules.shapes import show

__all__ = ["detect_anomaly"]

_HAS_NAN = Kernel("has_nan", lambda xp, x: xp.any(xp.isnan(x)))
_HAS_INFINITY = Kernel("has_infinity", lambda xp, x: xp.any(xp.isinf(x)))

_sites: weakref.WeakKeyDictionary[Node, str] = weakref.WeakKeyDictionary()  # the user's lines


class detect_anomaly(Scope):
    """Raises `AnomalyError` at the first operation, forward or backward, that gives a NaN.

    It is a context manager or a decorator, and applies to this thread. The message names the
    operation and your line that called it. It reads every result, so it is slow, and a compiled
    function is not replayed inside it.

    >>> try:
    ...     with sg.detect_anomaly():
    ...         sg.tensor([1.0, -1.0]).log().sum()
    ... except sg.AnomalyError as error:
    ...     print(error)
    log: made a NaN from finite input of shape (2,), at ...
    """

    def __enter__(self) -> None:
        _Detector().__enter__()

    def __exit__(self, *exception: object) -> None:
        context.interpreter.__exit__()


class _Detector(Interpreter):
    def process(self, call: Call, inputs: Sequence[Any]) -> Any:
        result = self.outer.process(call, inputs)
        if call.outputs and not call.primitive.makes_data:
            check_forward(call.name, result if call.is_single else result[0], inputs)
        return result

    def differentiate(self, node: Node, grads: GradientStore) -> None:
        with changed(is_internal=True):
            self.outer.differentiate(node, grads)
            given = [x for x in map(grads.get, node.outputs) if x is not None]
            for position, (id, spec, _) in enumerate(node.operands):
                if (grad := grads.held(id)) is not None:
                    check = functools.partial(_check_gradient, node.name, _sites.get(node, ""))
                    values = grad if isinstance(grad, Value) else grad.values()
                    which = f"input {position}, of shape {show(spec.shape)}"
                    inspect_values(functools.partial(check, which), values, *given)

    def allows_replay(self) -> bool:
        return False


def check_forward(name: str, out: Value, inputs: Sequence[Any]) -> None:
    """Does nothing outside `detect_anomaly`. It notes the user's line for the backward pass."""
    interpreter: Interpreter | None = context.interpreter
    while interpreter is not None and not isinstance(interpreter, _Detector):
        interpreter = getattr(interpreter, "outer", None)
    if interpreter is None or context.is_internal:
        return
    site = users_line()
    if out._node is not None:
        _sites.setdefault(out._node, site)
    tensors = [
        x if isinstance(x, Value) else upload(np.array(x, np.float64), CPU)
        for x in inputs
        if x is not None
    ]
    inspect_values(functools.partial(_check_result, name, site), out, *tensors)


def _holds(kernel: Kernel, x: Value) -> bool:
    return x._spec.is_float and bool(x._spec.backend.run(kernel, x._array))


def _check_result(name: str, site: str, out: Value, *inputs: Value) -> None:
    if not _holds(_HAS_NAN, out):
        return
    shapes = [show(x._spec.shape) for x in inputs]
    for position, x in enumerate(inputs):
        if _holds(_HAS_NAN, x):
            raise AnomalyError(
                f"{name}: input {position}, of shape {shapes[position]}, already held a NaN{site}: "
                "check the data and the parameters, or start detect_anomaly earlier"
            )
    cause = "an infinite input" if any(_holds(_HAS_INFINITY, x) for x in inputs) else "finite input"
    raise AnomalyError(
        f"{name}: made a NaN from {cause} of shape {' and '.join(shapes)}{site}: keep the input "
        "within the function's domain, as with clip()"
    )


def _check_gradient(name: str | None, site: str, which: str, grad: Value, *given: Value) -> None:
    if _holds(_HAS_NAN, grad):
        cause = (
            "the gradient that reached it was infinite: look at the operations after it"
            if any(_holds(_HAS_INFINITY, x) for x in given)
            else "it has no finite derivative there: move its input off that point"
        )
        raise AnomalyError(f"{name}: its derivative made a NaN for {which}{site}: {cause}")
