"""The shape rules: pure functions from shapes to a shape, or to a `ShapeError`.

The run time passes ints and the checker symbolic sizes, so both word a mistake the same way.
"""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

from shapegrad._rules.cases import Undecided, choose
from shapegrad._rules.errors import NoLengthError, RankError, ShapeError
from shapegrad._rules.symbols import (
    Dim,
    Symbolic,
    Unknown,
    cancelled,
    differ,
    divide_exactly,
    exact_ratio,
    floor_divide,
    has_remainder,
    is_below,
    is_exact,
    product,
    rounded_down,
)

Shape: TypeAlias = tuple[Dim, ...]
Sizes: TypeAlias = tuple[int, ...]  # a shape at run time
Axes: TypeAlias = int | tuple[int, ...] | None

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "matmul": "@"}
_SYMBOLS |= {"mod": "%", "floordiv": "//", "lshift": "<<", "rshift": ">>"}
_SYMBOLS |= {"and": "&", "or": "|", "xor": "^"}
_SYMBOLS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def show(shape: Sequence[Dim]) -> str:
    """A shape as a person writes it. A run of unknown length is written once."""
    sizes: list[str] = []
    for text in map(str, shape):
        if not (text.startswith(("...", "*")) and sizes[-1:] == [text]):
            sizes.append(text)
    return f"({sizes[0]},)" if len(sizes) == 1 else f"({', '.join(sizes)})"


def _show_pair(op: str, a: Shape, b: Shape) -> str:
    return f"{show(a)} {_SYMBOLS.get(op, 'and')} {show(b)}"


def better_known(a: Dim, b: Dim) -> Dim:
    return b if isinstance(a, Unknown) or isinstance(b, int) else a


def agree(a: Shape, b: Shape, is_needed: bool = False) -> bool:
    return len(a) == len(b) and not any(map(differ, a, b, itertools.repeat(is_needed)))


def created(op: str, shape: Shape) -> Shape:
    for size in shape:
        if size < 0 if isinstance(size, int) else is_exact(size) and is_below(size, 0):
            raise ShapeError(f"{op}: a size cannot be negative, got {size}: {show(shape)}")
    return shape


def expected(op: str, actual: Shape, wanted: Shape) -> Shape:
    if actual != wanted and not agree(actual, wanted, is_needed=True):
        raise ShapeError(f"{op}: expected shape {show(wanted)}, got {show(actual)}")
    return wanted


def equal(op: str, a: Shape, b: Shape) -> Shape:
    if not agree(a, b, is_needed=True):
        raise ShapeError(f"{op}: shapes must be equal: {show(a)} and {show(b)}")
    return tuple(map(better_known, a, b))


def scalar(op: str, shape: Shape) -> Shape:
    if shape:
        raise ShapeError(
            f"{op}: needs a scalar, of shape (), got {show(shape)}: reduce it with sum() or mean()"
        )
    return shape


def single(op: str, shape: Shape) -> Shape:
    if any(isinstance(size, int) and size != 1 for size in shape):
        raise ShapeError(f"{op}: needs exactly one element, got {show(shape)}: reduce it first")
    return shape


def broadcast(op: str, a: Shape, b: Shape, kept: int = 0, *, strict: bool = True) -> Shape:
    """NumPy's broadcasting of all but the last `kept` axes, with one exception if `strict`.

    An operand may not gain axes while a size-1 axis of the other is stretched. That is how
    `(N, 1) - (N,)` becomes a square, and it is almost never meant.
    """
    left, right = a[: max(len(a) - kept, 0)], b[: max(len(b) - kept, 0)]
    longer, shorter = (left, right) if len(left) >= len(right) else (right, left)
    gained = len(longer) - len(shorter)
    result = list(longer)
    stretched = False
    for axis, size in enumerate(shorter, gained):
        other = longer[axis]
        if size == 1:
            continue
        if other != 1 and differ(size, other, is_needed=True, broadcasts=True):
            first, second = (other, size) if longer is left else (size, other)
            raise ShapeError(
                f"{op}: shapes do not broadcast, sizes {first} and {second} differ: "
                f"{_show_pair(op, a, b)}"
            )
        stretched |= other == 1 and not isinstance(size, Unknown)
        result[axis] = size if other == 1 else better_known(other, size)
    if stretched and gained and strict:
        raise _ambiguous_broadcast(op, a, b, tuple(result))
    return tuple(result)


def _ambiguous_broadcast(op: str, a: Shape, b: Shape, result: Shape) -> ShapeError:
    longer, shorter = (a, b) if len(a) > len(b) else (b, a)
    ones: Shape = (1,) * (len(longer) - len(shorter))

    def rewritten(shape: Shape) -> str:
        return _show_pair(op, a, shape) if longer is a else _show_pair(op, shape, b)

    paired = longer if agree(shorter + ones, longer) else None
    pairing = f"reshape to {rewritten(paired)}" if paired else "reshape both to one rank"
    return ShapeError(
        f"{op}: one operand would gain axes while the other is stretched, giving {show(result)}: "
        f"{_show_pair(op, a, b)}. To pair the elements, {pairing}; "
        f"for every combination, unsqueeze to {rewritten(ones + shorter)}"
    )


def where(condition: Shape, a: Shape, b: Shape) -> Shape:
    return broadcast("where", condition, broadcast("where", a, b))


def _grows_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and not any(n != 1 and differ(n, to) for n, to in pairs)


def covered(op: str, shape: Shape, what: str, other: Shape, whose: str = "the tensor") -> Shape:
    """`shape`, over which `other` broadcasts without changing it."""
    if not _grows_to(other, shape):
        raise ShapeError(
            f"{op}: {what} must broadcast to the shape of {whose}: {show(other)} to {show(shape)}"
        )
    return shape


def broadcast_to(shape: Shape, target: Shape) -> Shape:
    created("broadcast_to", target)
    if not _grows_to(shape, target):
        raise ShapeError(
            f"broadcast_to: only new and size-1 axes can grow: {show(shape)} to {show(target)}"
        )
    return target


def matmul(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ShapeError(f"matmul: a scalar has no axis, use * : {_show_pair('matmul', a, b)}")
    inner = b[-2] if len(b) > 1 else b[0]
    if differ(a[-1], inner, is_needed=True):
        raise ShapeError(
            f"matmul: inner dimensions differ, {a[-1]} and {inner}: {_show_pair('matmul', a, b)}"
        )
    return broadcast("matmul", a, b, kept=2) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def outer(a: Shape, b: Shape) -> Shape:
    if len(a) != 1 or len(b) != 1:
        raise RankError(f"outer: expected two vectors, got {show(a)} and {show(b)}: flatten() them")
    return *a, *b


def linear(op: str, x: Shape, weight: Shape, bias: Shape | None = None) -> Shape:
    if len(weight) != 2:
        raise ShapeError(f"{op}: the weight must be (outputs, inputs), got {show(weight)}")
    outputs, inputs = weight
    # Heads that are joined again have their product cancelled, though the layer's size may not be.
    if not x or (differ(x[-1], inputs, is_needed=True) and differ(x[-1], cancelled(inputs))):
        raise ShapeError(
            f"{op}: expected {inputs} input features, got {x[-1] if x else 'a scalar'}: "
            f"{show(x)} into Linear({inputs}, {outputs})"
        )
    check_part(op, "the bias", bias, (outputs,))
    return (*x[:-1], outputs)


def check_part(op: str, what: str, shape: Shape | None, wanted: Shape) -> None:
    """An optional weight, bias or statistic."""
    if shape is not None and shape != wanted and not agree(shape, wanted, is_needed=True):
        raise ShapeError(f"{op}: {what} must be {show(wanted)}, got {show(shape)}")


def axis_index(op: str, shape: Shape, axis: int, added: int = 0) -> int:
    """`axis` counted from the front, in a shape that is about to gain `added` axes."""
    rank = len(shape) + added
    if isinstance(axis, Symbolic):
        axis = choose(range(max(rank, 1)))
    if not -rank <= axis < rank:
        advice = f"use {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise ShapeError(f"{op}: axis {axis} is out of range for {show(shape)}: {advice}")
    return axis % rank


def axis_indices(op: str, shape: Shape, axes: Axes) -> tuple[int, ...]:
    """The axes counted from the front, ascending. `None` is all of them."""
    if axes is None:
        return tuple(range(len(shape)))
    if not isinstance(axes, tuple):
        return (axis_index(op, shape, axes),)
    indices = {axis_index(op, shape, axis) for axis in axes}
    if len(indices) != len(axes):
        raise ShapeError(f"{op}: an axis is repeated: {show(axes)} of {show(shape)}")
    return tuple(sorted(indices))


def reduced(op: str, shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    indices = axis_indices(op, shape, axes)
    if keepdims:
        return tuple(1 if axis in indices else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in indices)


def selected(op: str, shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    """The shape of a reduction that picks an element, such as `max`, so no axis may be empty."""
    axes = axis_indices(op, shape, axes)
    for axis in axes:
        if shape[axis] == 0 or (is_exact(shape[axis]) and is_below(shape[axis], 1)):
            raise ShapeError(f"{op}: axis {axis} is empty, so it has no {op}: {show(shape)}")
    return reduced(op, shape, axes, keepdims)


def along(op: str, shape: Shape, axes: Axes) -> Shape:
    axis_indices(op, shape, axes)
    return shape


def with_length(shape: Shape) -> Shape:
    """A shape that `len` and `iter` take."""
    if not shape:
        raise NoLengthError("len: axis 0 is out of range for (): a scalar has no axes")
    return shape


def resized(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """`shape` with `sizes` in place of one axis, which is counted from the front."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def topk(op: str, shape: Shape, k: Dim, axis: int) -> Shape:
    index = axis_index(op, shape, axis)
    if is_below(k, 0) or is_below(shape[index], k):
        raise ShapeError(
            f"{op}: cannot take {k} of the {shape[index]} along axis {axis} of {show(shape)}"
        )
    return resized(shape, index, k)


def multinomial(probabilities: Shape, n: Dim, replacement: bool) -> Shape:
    if replacement:
        along("multinomial", probabilities, -1)
        return created("multinomial", (*probabilities[:-1], n))
    if probabilities and is_below(probabilities[-1], n):
        raise ShapeError(
            f"multinomial: cannot draw {n} different classes from {show(probabilities)}: "
            "pass replacement=True"
        )
    return topk("multinomial", probabilities, n, -1)


def matrices(op: str, shape: Shape) -> Shape:
    if len(shape) < 2:
        raise ShapeError(f"{op}: needs a matrix, or a batch of them, got {show(shape)}")
    return shape


def reshape(shape: Shape, target: Shape) -> Shape:
    given = [size for size in target if size != -1]
    if len(target) - len(given) > 1 or any(isinstance(size, int) and size < 0 for size in given):
        raise ShapeError(
            f"reshape: one size may be -1, and none below it: {show(shape)} to {show(target)}"
        )
    have, want = product(shape), product(given)
    top, bottom = exact_ratio(have, want)  # a symbolic division is taken as exact
    if len(given) == len(target):
        if differ(top, bottom) and differ(*exact_ratio(rounded_down(have), rounded_down(want))):
            raise ShapeError(
                f"reshape: element counts differ, {have} and {want}: "
                f"{show(shape)} to {show(target)}"
            )
        # Axes that are merged again have their product cancelled, as in `flatten`.
        return tuple(x if type(x) is int or x in shape else cancelled(x) for x in target)

    if want == 0 or has_remainder(have, want):
        cause = f"{have} elements do not divide by {want}" if want else "-1 is ambiguous beside 0"
        raise ShapeError(f"reshape: {cause}: {show(shape)} to {show(target)}")
    missing = _quotient(have, want) or floor_divide(top, bottom)
    return tuple(missing if size == -1 else size for size in target)


def _quotient(have: Dim, want: Dim) -> Dim | None:
    if isinstance(have, Unknown) or isinstance(want, Unknown):
        return None
    quotient = divide_exactly(have, want)
    return None if quotient is None else cancelled(quotient)


def flatten(shape: Shape, start: int, end: int) -> Shape:
    shape = shape or (1,)
    first, last = axis_index("flatten", shape, start), axis_index("flatten", shape, end)
    if first > last:
        raise ShapeError(f"flatten: axis {start} comes after axis {end}: {show(shape)}")
    return (*shape[:first], cancelled(product(shape[first : last + 1])), *shape[last + 1 :])


def unflatten(op: str, shape: Shape, axis: int, sizes: Shape) -> Shape:
    position = axis_index(op, shape, axis)
    try:
        parts = reshape(shape[position : position + 1], sizes)
    except ShapeError:
        raise ShapeError(
            f"{op}: axis {axis} has size {shape[position]}, which is not {show(sizes)}: "
            f"{show(shape)}"
        ) from None
    return (*shape[:position], *parts, *shape[position + 1 :])


def squeeze(shape: Shape, axes: Axes) -> Shape:
    if axes is None:  # a symbolic size may turn out to be 1, and so may all of them
        is_known = all(isinstance(size, int) for size in shape) or choose([True, False])
        return tuple(size for size in shape if size != 1) if is_known else ()
    axes = axis_indices("squeeze", shape, axes)
    for axis in axes:
        if differ(shape[axis], 1):
            raise ShapeError(f"squeeze: axis {axis} has size {shape[axis]}, not 1: {show(shape)}")
    return reduced("squeeze", shape, axes, keepdims=False)


def unsqueeze(shape: Shape, axis: int) -> Shape:
    index = axis_index("unsqueeze", shape, axis, added=1)
    return (*shape[:index], 1, *shape[index:])


def permutation(shape: Shape, axes: tuple[int, ...]) -> tuple[int, ...]:
    known = (axis_index("permute", shape, x) if isinstance(x, Symbolic) else x for x in axes)
    order = tuple(axis + len(shape) if axis < 0 else axis for axis in known)
    if sorted(order) != list(range(len(shape))):
        raise ShapeError(
            f"permute: {show(axes)} is not a permutation of the axes of {show(shape)}: "
            "name each axis once"
        )
    return order


def moved(shape: Shape, source: int | Sizes, destination: int | Sizes) -> Sizes:
    """The permutation that takes some axes to new places, and keeps the order of the others."""
    old, new = (x if isinstance(x, tuple) else (x,) for x in (source, destination))
    if len(old) != len(new):
        if isinstance(source, Symbolic) or isinstance(destination, Symbolic):
            raise Undecided  # it may stand for a list of any length
        raise ShapeError(
            f"moveaxis: give one destination for each source, got {show(old)} to {show(new)}"
        )
    old, new = (tuple(axis_index("moveaxis", shape, axis) for axis in x) for x in (old, new))
    for axes in (old, new):
        along("moveaxis", shape, axes)
    sources = dict(zip(new, old, strict=True))
    others = (axis for axis in range(len(shape)) if axis not in old)
    return tuple(sources[at] if at in sources else next(others) for at in range(len(shape)))


def swap(shape: Shape, a: int, b: int) -> tuple[int, ...]:
    """The permutation that exchanges two axes."""
    a, b = axis_index("transpose", shape, a), axis_index("transpose", shape, b)
    return tuple(b if axis == a else a if axis == b else axis for axis in range(len(shape)))
