"""The shape rules of the norms, attention and the losses."""

from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.shapes import Shape, agree, better_known, broadcast, check_part, covered, show
from shapegrad._rules.symbols import Dim, Unknown, differ, is_below, is_exact, product


def layer_norm(
    op: str, x: Shape, normalized: Shape, weight: Shape | None, bias: Shape | None
) -> Shape:
    if not normalized:
        raise ShapeError(f"{op}: normalized_shape is empty: give the last sizes of {show(x)}")
    if not agree(x[-len(normalized) :], normalized):
        raise ShapeError(f"{op}: expected a shape that ends in {show(normalized)}, got {show(x)}")
    check_part(op, "the weight", weight, normalized)
    check_part(op, "the bias", bias, normalized)
    return x


def _per_channel(op: str, x: Shape, **parts: Shape | None) -> None:
    if len(x) < 2:
        raise ShapeError(f"{op}: expected (batch, channels, ...), got {show(x)}")
    for name, part in parts.items():
        if part is not None and not agree(part, x[1:2]):
            raise ShapeError(
                f"{op}: {name} must have one element for each of {x[1]} channels: "
                f"{show(part)} for {show(x)}"
            )


def batch_norm(op: str, x: Shape, training: bool, *parts: Shape | None) -> Shape:
    """`parts` are the running mean and variance, the weight and the bias."""
    names = "running_mean", "running_var", "weight", "bias"
    _per_channel(op, x, **dict(zip(names, parts, strict=True)))
    if training and product((x[0], *x[2:])) == 1:
        raise ShapeError(
            f"{op}: one value has no variance, so training needs a larger batch than {show(x)}"
        )
    return x


def instance_norm(op: str, x: Shape, uses_input: bool, *parts: Shape | None) -> Shape:
    batch_norm(op, x, False, *parts)
    if uses_input and product(x[2:]) == 1:
        raise (ShapeError if x[2:] else RankError)(
            f"{op}: one value has no variance, so each channel needs more than in {show(x)}"
        )
    return x


def group_norm(op: str, x: Shape, groups: Dim, weight: Shape | None, bias: Shape | None) -> Shape:
    _per_channel(op, x, weight=weight, bias=bias)
    if is_below(groups, 1) or (isinstance(x[1], int) and isinstance(groups, int) and x[1] % groups):
        raise ShapeError(f"{op}: {x[1]} channels do not divide into {groups} groups: {show(x)}")
    return x


def prelu_slopes(x: Shape, weight: Shape) -> Shape:
    """The weight's shape as it broadcasts. As in PyTorch, a vector runs along axis 1."""
    if len(weight) == 1 and len(x) != 1:
        if weight[0] == 1 or isinstance(weight[0], Unknown):
            return ()
        if not x or differ(weight[0], x[1]):
            raise ShapeError(
                f"prelu: a vector of slopes has one for each channel, along axis 1: "
                f"{show(weight)} for {show(x)}"
            )
        return weight + (1,) * (len(x) - 2)
    covered("prelu", x, "the weight", weight)
    return weight


def attention(
    op: str, q: Shape, k: Shape, v: Shape, mask: Shape | None, grouped: bool = False
) -> Shape:
    def misfit(cause: str) -> ShapeError:
        return ShapeError(f"{op}: {cause}: q {show(q)}, k {show(k)} and v {show(v)}")

    if min(len(q), len(k), len(v)) < 2:
        raise misfit("each must be (..., length, width)")
    if differ(q[-1], k[-1]):
        raise misfit(f"queries and keys differ in width, {q[-1]} and {k[-1]}")
    if differ(k[-2], v[-2]):
        raise misfit(f"keys and values differ in length, {k[-2]} and {v[-2]}")
    if grouped:
        if min(len(q), len(k), len(v)) < 3:
            raise misfit("with grouped=True, each must be (..., heads, length, width)")
        if differ(k[-3], v[-3]):
            raise misfit(f"keys and values differ in heads, {k[-3]} and {v[-3]}")
        if not _may_group(q[-3], k[-3]):
            raise misfit(f"{q[-3]} heads of queries do not divide among {k[-3]} of keys")
        k, v = ((*x[:-3], q[-3], *x[-2:]) for x in (k, v))
    elif len(q) == len(k) > 3 and _are_groups(q[-3], k[-3]):
        raise misfit(f"{q[-3]} heads of queries can share {k[-3]} of keys only with grouped=True")
    scores = (*broadcast(op, q, k, kept=2), q[-2], better_known(k[-2], v[-2]))
    if mask is not None:
        covered(op, scores, "the mask", mask, whose="the scores")
    return (*broadcast(op, scores, v, kept=2), q[-2], v[-1])


def _may_group(heads: Dim, shared: Dim) -> bool:
    if not isinstance(heads, int) or not isinstance(shared, int):
        return True
    return heads == shared or (0 < shared < heads and heads % shared == 0)


def _are_groups(heads: Dim, shared: Dim) -> bool:
    if is_exact(heads, shared):  # to ask would make an exported model refuse one head
        return False
    return is_below(1, shared) and is_below(shared, heads) and _may_group(heads, shared)


def cache_entries(op: str, cache: Shape, k: Shape, v: Shape) -> None:
    """`cache` is `(batch, heads, capacity, width)`."""
    batch, heads, _, width = cache
    if len(k) != 4 or not agree(k, v) or not agree((*k[:2], k[3]), (batch, heads, width)):
        raise ShapeError(
            f"{op}: this cache takes keys and values of shape ({batch}, {heads}, count, {width}), "
            f"got {show(k)} and {show(v)}: make it as KVCache(batch, heads, capacity, width)"
        )


def new_queries(op: str, q: Shape, k: Shape) -> None:
    if len(q) != 4 or len(k) != 4 or differ(q[2], k[2]):
        raise ShapeError(
            f"{op}: with a cache, the queries and the new keys must each be (batch, heads, count, "
            f"width), with one count: q {show(q)} and k {show(k)}"
        )


def cached_attention(op: str, q: Shape, cache: Shape, mask: Shape | None, grouped: bool) -> Shape:
    if mask and is_below(cache[2], mask[-1]):
        raise ShapeError(
            f"{op}: the mask covers {mask[-1]} keys, and the cache has room for only {cache[2]}"
        )
    keys = (*cache[:2], mask[-1] if mask else cache[2], cache[3])
    shape = attention(op, q, keys, keys, mask, grouped)
    check_part(op, "the queries", q, shape)
    return q


def rotary(op: str, x: Shape, positions: Shape | None, frequencies: Shape | None) -> Shape:
    if len(x) < 2:
        raise RankError(f"{op}: expected (..., length, width), got {show(x)}")
    if isinstance(x[-1], int) and x[-1] % 2:
        raise ShapeError(f"{op}: features turn in pairs, so the width must be even: {show(x)}")
    check_part(op, "the frequencies", frequencies, (x[-1] // 2,))
    if positions is None:
        return x
    if len(positions) not in (1, len(x) - 1) or differ(positions[-1], x[-2]):
        raise ShapeError(
            f"{op}: the positions must be ({x[-2]},), or have every axis of {show(x[:-1])}, got "
            f"{show(positions)}. For positions of each example, unsqueeze(1) them"
        )
    covered(op, x[:-1], "the positions", positions, whose="the rows")
    return x


def loss(op: str, each: Shape, reduction: str) -> Shape:
    allowed = ("mean", "sum", "none", "batchmean") if op == "kl_div" else ("mean", "sum", "none")
    if reduction not in allowed:
        raise ValueError(f"{op}: reduction must be one of {allowed}, got {reduction!r}")
    return each if reduction == "none" else ()


def cross_entropy(
    logits: Shape,
    target: Shape,
    probabilities: bool,
    weight: Shape | None,
    op: str = "cross_entropy",
) -> Shape:
    """The shape of the losses before they are reduced."""
    scores = "logits" if op == "cross_entropy" else "log_probs"
    if not logits:
        raise ShapeError(f"{op}: the {scores} need a last axis of classes, got ()")
    wanted = logits if probabilities else logits[:-1]
    if not agree(target, wanted):
        what = "probabilities" if probabilities else "labels"
        are_labels = probabilities and agree(target, logits[:-1])
        raise ShapeError(
            f"{op}: the {what} must have shape {show(wanted)}, with classes last: "
            f"{scores} {show(logits)} and {what} {show(target)}"
            + (". If these are labels, convert them with astype(i64)" if are_labels else "")
        )
    check_part(op, "the weight", weight, logits[-1:])
    return tuple(map(better_known, logits[:-1], target))


def ctc(op: str, log_probs: Shape, targets: Shape, *lengths: Shape) -> Shape:
    """The shape of the losses before they are reduced."""
    if len(log_probs) not in (2, 3):
        raise RankError(
            f"{op}: expected (frames, batch, classes), with or without batch, got {show(log_probs)}"
        )
    batch = log_probs[1:-1]
    count = batch[0] if batch else 1
    if len(targets) not in (1, 2) or (len(targets) == 2 and differ(targets[0], count)):
        raise ShapeError(
            f"{op}: the targets must be ({count}, length) or one vector, got {show(targets)}: "
            f"log_probs is {show(log_probs)}, with the frames first"
        )
    for name, shape in zip(("input_lengths", "target_lengths"), lengths, strict=True):
        if not agree(shape, batch) and not agree(shape, (count,)):
            raise ShapeError(
                f"{op}: {name} must be {show(batch)}, got {show(shape)}: "
                f"log_probs is {show(log_probs)}, with the frames first"
            )
    return batch


def distances(op: str, a: Shape, b: Shape) -> Shape:
    if min(len(a), len(b)) < 2:
        raise RankError(f"{op}: each must be (..., points, width), got {show(a)} and {show(b)}")
    if differ(a[-1], b[-1]):
        raise ShapeError(
            f"{op}: the points differ in width, {a[-1]} and {b[-1]}: {show(a)} and {show(b)}"
        )
    return (*broadcast(op, a, b, kept=2), a[-2], b[-2])
