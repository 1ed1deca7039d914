"""The checks of `detect_anomaly`."""

from collections.abc import Sequence

from shapegrad._autodiff.gradients import GradientStore
from shapegrad._autodiff.tape import Node
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Kernel
from shapegrad._rules.dtypes import FRACTIONAL
from shapegrad._rules.errors import AnomalyError, users_line
from shapegrad._rules.shapes import show

_HAS_NAN = Kernel("has_nan", lambda xp, x: xp.any(xp.isnan(x)))
_HAS_INFINITY = Kernel("has_infinity", lambda xp, x: xp.any(xp.isinf(x)))


def _holds(kernel: Kernel, x: Value | None) -> bool:
    return x is not None and issubclass(x.dtype, FRACTIONAL) and bool(x.backend.run(kernel, x.data))


def check_forward(name: str, out: Value, inputs: Sequence[Value]) -> str:
    """Gives the user's line, for the backward pass to name."""
    site = users_line()
    if not _holds(_HAS_NAN, out):
        return site
    for position, x in enumerate(inputs):
        if _holds(_HAS_NAN, x):
            raise AnomalyError(
                f"{name}: input {position}, of shape {show(x.shape)}, already held a NaN{site}: "
                "check the data and the parameters, or start detect_anomaly earlier"
            )
    cause = "an infinite input" if any(_holds(_HAS_INFINITY, x) for x in inputs) else "finite input"
    shapes = " and ".join(show(x.shape) for x in inputs)
    raise AnomalyError(
        f"{name}: made a NaN from {cause} of shape {shapes}{site}: keep the input within the "
        "function's domain, as with clip()"
    )


def check_backward(node: Node, grads: GradientStore) -> None:
    """Call it after the node's closure, while the gradients of its outputs are still there."""
    for position, (id, shape, _, _) in enumerate(node.operands):
        if _holds(_HAS_NAN, grads.get(id)):
            was_infinite = any(_holds(_HAS_INFINITY, grads.get(out)) for out in node.outputs)
            cause = (
                "the gradient that reached it was infinite: look at the operations after it"
                if was_infinite
                else "it has no finite derivative there: move its input off that point, also "
                "in a branch that where() drops"
            )
            raise AnomalyError(
                f"{node.name}: its derivative made a NaN for input {position}, of shape "
                f"{show(shape)}{node.site}: {cause}"
            )
