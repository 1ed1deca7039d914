"""Class labels, as `cross_entropy` and `nll_loss` check and read them."""

from shapegrad._backends.backend import Array, Kernel, Namespace
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Primitive
from shapegrad._ops import arguments
from shapegrad._rules.dtypes import bool_
from shapegrad._tensor.tensor import AnyTensor


def checked_ignore_index(op: str, given: object) -> int:
    ignored: int = arguments.integer(op, given, "ignore_index")
    if isinstance(ignored, int) and abs(ignored) >= 2**63:
        raise ValueError(f"{op}: ignore_index must fit in i64, got {ignored}")
    return ignored


def counted_labels(xp: Namespace, labels: Array, classes: int, ignored: int, loss: str) -> Array:
    """For a kernel: whether each label counts. It raises if one that does is out of range."""
    counted = labels != ignored
    outside = counted & ((labels < 0) | (labels >= classes))
    if xp.any(outside):
        raise IndexError(
            f"{loss}: label {int(labels[outside][0])} is out of range for {classes} "
            f"classes: use 0 to {classes - 1}, or the ignore_index, {ignored}"
        )
    return counted


_CHECK = Primitive(
    "check_labels",
    lambda op, labels, **params: [],
    Kernel("check_labels", counted_labels, is_check=True),
    batch=leading,
)


def check_labels(op: str, labels: AnyTensor, classes: int, ignored: int) -> None:
    bind(_CHECK, labels, classes=classes, ignored=ignored, loss=op)


_IS_CLASS = Primitive(  # a last axis that is true at each label, and nowhere for one out of range
    "one_hot",
    lambda op, labels, *, classes: labels.with_shape((*labels.shape, classes)).with_dtype(bool_),
    Kernel("is_class", lambda xp, labels, classes: labels[..., None] == xp.arange(classes)),
    batch=leading,
)


def one_hot_rows(scores: AnyTensor, labels: AnyTensor, ignored: int) -> tuple[AnyTensor, AnyTensor]:
    """Whether each label counts, and its one-hot row if it does, in the form of `scores`."""
    counted = labels.unsqueeze(-1) != ignored
    is_class = bind(_IS_CLASS, labels, classes=scores.shape[-1])
    return counted, (is_class & counted).astype(scores.dtype)
