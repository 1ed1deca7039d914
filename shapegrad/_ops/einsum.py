"""`einsum` and `tensordot`, as sums and matrix products. A derivative is another `einsum`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter, matmul, mul
from typing import Any, NamedTuple, TypeAlias

from shapegrad._core.bind import bind
from shapegrad._core.primitive import Call, Inferred
from shapegrad._core.spec import TensorSpec, alike
from shapegrad._ops import arguments, take
from shapegrad._ops.create import arange
from shapegrad._ops.families import in_shape
from shapegrad._ops.holomorphic import Holomorphic
from shapegrad._rules import dtypes, einsum as rules
from shapegrad._rules.einsum import Label, Term
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.indexing import Indices
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, Tensor

__all__ = ["einsum", "tensordot"]


Sizes: TypeAlias = dict[Label, int]
Compute: TypeAlias = Callable[[Sequence[AnyTensor]], AnyTensor]


class _Factor(NamedTuple):
    """An operand or an intermediate product in the plan, which is made once for each `Call`."""

    compute: Compute  # from all the operands
    term: Term

    def then(self, step: Callable[[AnyTensor], AnyTensor], term: Term) -> _Factor:
        return _Factor(lambda operands: step(self.compute(operands)), term)

    def arranged(self, sizes: Sizes, *groups: Sequence[Label]) -> Compute:
        """Computes the factor, permuted and reshaped to have one axis for each group of labels."""
        order = tuple(map(self.term.index, itertools.chain(*groups)))
        shape = tuple(math.prod(sizes[label] for label in group) for group in groups)
        moved = self if order == tuple(sorted(order)) else self.then(lambda x: x.permute(order), ())
        return moved.then(functools.partial(in_shape, shape), ()).compute


def einsum(subscripts: str, /, *operands: Tensor[Any, E, D, Any]) -> Tensor[AnyShape, E, D, Any]:
    """Computes sums of products in Einstein notation.

    A label that the output lacks is summed over, and a label that repeats within one operand takes
    its diagonal. A label has one size everywhere: only the axes under `...` broadcast.

    Args:
        subscripts: A letter for each axis of each operand, and those of the result after `->`, as
            in `"ij,jk->ik"`. Without `->`, the result has the labels that occur once, in
            alphabetical order.
        *operands: The tensors, which have one `Float`, `Int` or `Complex` dtype.

    Returns:
        A tensor of that dtype, with an axis for each label of the output.

    >>> sg.einsum("bij,bjk->bik", sg.ones((5, 2, 3)), sg.ones((5, 3, 4))).shape
    (5, 2, 4)
    >>> sg.einsum("ii", sg.tensor([[1, 2], [3, 4]])).item()
    5
    """
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        raise TypeError("einsum: the tensors are separate arguments, as in einsum('ij,j', a, b)")
    return bind(_EINSUM if len(operands) > 1 else _EINSUM_OF_ONE, *operands, subscripts=subscripts)


def tensordot(
    a: Tensor[Any, E, D, Any],
    b: Tensor[Any, E, D, Any],
    /,
    axes: int | Sequence[int | Sequence[int]] = 2,
) -> Tensor[AnyShape, E, D, Any]:
    """Multiplies two tensors and sums over pairs of their axes, which must have equal sizes.

    Args:
        a: A `Float`, `Int` or `Complex` tensor.
        b: A tensor of the same dtype.
        axes: The axes of `a` and those of `b`, as in `((1, 2), (0, 1))` or `(1, 0)`. An int `n`
            pairs the last `n` axes of `a` with the first `n` of `b`.

    Returns:
        A tensor with the other axes of `a`, and then the other axes of `b`.

    >>> sg.tensordot(sg.ones((2, 3, 4)), sg.ones((3, 4, 5))).shape
    (2, 5)
    """
    return bind(_TENSORDOT, a, b, axes=axes)


def _infer_tensordot(op: str, *operands: TensorSpec, axes: Any) -> Inferred:
    dtypes.arithmetic(op, alike(op, *operands).dtype)
    if not isinstance(axes, tuple | list):
        axes = arguments.integer(op, axes, "the number of axes")
    elif len(axes) == 2:
        axes = tuple(arguments.sizes(op, own, "the axes") for own in axes)
    else:
        raise ShapeError(
            f"{op}: axes must be an int, or a pair such as ((1, 2), (0, 1)), got {axes}"
        )
    terms, output = rules.tensordot(operands[0].shape, operands[1].shape, axes)
    labels: dict[str, Any] = {"terms": terms, "output": output}
    return _infer_labelled(op, *operands, **labels), labels


def _infer(op: str, *operands: TensorSpec, subscripts: str) -> Inferred:
    if not isinstance(subscripts, str):
        raise TypeError("einsum: the subscripts come first, as in sg.einsum('ij,jk->ik', a, b)")
    if operands:
        dtypes.arithmetic(op, alike(op, *operands).dtype)
    shapes = tuple(x.shape for x in operands)
    (terms, output), shape = rules.equation(subscripts, shapes), rules.einsum(subscripts, *shapes)

    # An axis that is broadcast under `...` gets a label of its own, and so is summed away.
    fresh = itertools.count()
    axes = [list(zip(term, shape, strict=True)) for term, shape in zip(terms, shapes, strict=True)]
    long = {label for label, size in itertools.chain(*axes) if size != 1}
    relabelled = [tuple(next(fresh) if n == 1 and x in long else x for x, n in own) for own in axes]
    return alike(op, *operands).with_shape(shape), {"terms": relabelled, "output": output}


def _infer_labelled(op: str, *operands: TensorSpec, terms: list[Term], output: Term) -> TensorSpec:
    sizes = dict(
        zip(itertools.chain(*terms), itertools.chain(*(x.shape for x in operands)), strict=True)
    )
    return operands[0].with_shape(tuple(sizes[label] for label in output))


def _vjp(g: AnyTensor, before: Any, after: Any, position: int, call: Call) -> AnyTensor:
    terms, shape = list(call.params["terms"]), call.inputs[position].shape
    term = terms.pop(position)
    terms.insert(0, call.params["output"])
    sizes = dict(zip(term, shape, strict=True))
    known = tuple(label for label in sizes if any(label in other for other in terms))
    grad = bind(_LABELLED, g, *before, *after, terms=terms, output=known)
    if len(known) < len(sizes):  # the result does not vary along what this factor alone sums
        grad = in_shape(tuple(sizes[label] if label in known else 1 for label in sizes), grad)
        grad = grad.broadcast_to(tuple(sizes.values()))
    if len(sizes) == len(term):
        return grad
    return bind(
        take.PUT, grad, *_diagonal(grad, term, sizes), shape=shape, key=(Indices,) * len(term)
    )


def _diagonal(like: AnyTensor, term: Term, sizes: Sizes) -> list[AnyTensor]:
    """The index tensors that select the diagonal of each label that repeats in `term`."""
    device, after = like.device, range(len(sizes) - 1, -1, -1)
    places = {
        label: in_shape((size,) + (1,) * ones, arange(size, device=device))
        for (label, size), ones in zip(sizes.items(), after, strict=True)
    }
    return [places[label] for label in term]


@functools.lru_cache(maxsize=256)
def _plan(call: Call) -> Compute:
    terms, output = call.params["terms"], call.params["output"]
    shapes = (x.shape for x in call.inputs)
    sizes = dict(zip(itertools.chain(*terms), itertools.chain(*shapes), strict=True))
    factors = [_operand(position, term, sizes) for position, term in enumerate(terms)]

    def needed(*taken: int) -> set[Label]:
        return {*output, *(x for i, f in enumerate(factors) if i not in taken for x in f.term)}

    def result_size(pair: tuple[int, int]) -> int:
        labels = {*factors[pair[0]].term, *factors[pair[1]].term}
        return math.prod(sizes[label] for label in labels & needed(*pair))

    factors = [_summed(factor, needed(position)) for position, factor in enumerate(factors)]
    while len(factors) > 1:
        i, j = min(itertools.combinations(range(len(factors)), 2), key=result_size)
        product = _product(factors[i], factors[j], needed(i, j), sizes)
        factors = [factor for k, factor in enumerate(factors) if k not in (i, j)] + [product]
    return factors[0].arranged(sizes, *([label] for label in output))


def _operand(position: int, term: Term, sizes: Sizes) -> _Factor:
    """An operand as a factor. Where it repeats a label, only that diagonal is kept."""
    factor, own = _Factor(itemgetter(position), term), {label: sizes[label] for label in term}
    if len(own) == len(term):
        return factor
    key = (Indices,) * len(term)
    return factor.then(lambda x: bind(take.TAKE, x, *_diagonal(x, term, own), key=key), tuple(own))


def _summed(factor: _Factor, needed: set[Label]) -> _Factor:
    axes = tuple(axis for axis, label in enumerate(factor.term) if label not in needed)
    kept = tuple(label for label in factor.term if label in needed)
    return factor.then(lambda x: x.sum(axes).astype(x._spec.dtype), kept) if axes else factor


def _product(a: _Factor, b: _Factor, needed: set[Label], sizes: Sizes) -> _Factor:
    batch = [label for label in a.term if label in b.term and label in needed]
    inner = [label for label in a.term if label in b.term and label not in needed]
    rows = [label for label in a.term if label not in b.term]
    columns = [label for label in b.term if label not in a.term]
    outer = [batch] if batch else []
    left, right = a.arranged(sizes, *outer, rows, inner), b.arranged(sizes, *outer, inner, columns)
    term, multiply = (*batch, *rows, *columns), matmul if inner else mul
    shape = tuple(sizes[label] for label in term)
    return _Factor(
        lambda operands: in_shape(shape, multiply(left(operands), right(operands))), term
    )


_EINSUM = Holomorphic(
    "einsum",
    _infer,
    vjp=[_vjp],
    decompose=lambda operands, call: _plan(call)(operands),
    may_use_bf16=True,
)
_EINSUM_OF_ONE = replace(_EINSUM, is_view=True)
_TENSORDOT = replace(_EINSUM, name="tensordot", infer=_infer_tensordot)
_LABELLED = replace(_EINSUM_OF_ONE, infer=_infer_labelled)
