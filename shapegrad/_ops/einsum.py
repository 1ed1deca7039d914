"""`einsum`, as sums and matrix products. Its derivative is another `einsum`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from shapegrad._core.bind import bind
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec, alike
from shapegrad._ops import take
from shapegrad._ops.create import arange
from shapegrad._ops.families import in_shape
from shapegrad._rules import dtypes, einsum as rules
from shapegrad._rules.einsum import Label, Term
from shapegrad._rules.indexing import Indices
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, Tensor

__all__ = ["einsum"]


class _Factor(NamedTuple):
    value: AnyTensor
    term: Term

    def sizes(self) -> dict[Label, int]:
        return dict(zip(self.term, self.value.shape, strict=True))

    def arranged(self, *groups: Sequence[Label]) -> AnyTensor:
        """With one axis for each group of labels."""
        sizes, order = self.sizes(), tuple(map(self.term.index, itertools.chain(*groups)))
        shape = tuple(math.prod(sizes[label] for label in group) for group in groups)
        return in_shape(shape, self.value.permute(order))


def einsum(subscripts: str, /, *operands: Tensor[Any, E, D, Any]) -> Tensor[AnyShape, E, D, Any]:
    """Sums of products in Einstein's notation. A label has one size; axes under `...` broadcast.

    >>> sg.einsum("bij,bjk->bik", sg.ones((5, 2, 3)), sg.ones((5, 3, 4))).shape
    (5, 2, 4)
    """
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        raise TypeError("einsum: the tensors are separate arguments, as in einsum('ij,j', a, b)")
    return bind(_EINSUM if len(operands) > 1 else _EINSUM_OF_ONE, *operands, subscripts=subscripts)


def _infer(op: str, *operands: TensorSpec, subscripts: str) -> Inferred:
    if not isinstance(subscripts, str):
        raise TypeError("einsum: the subscripts come first, as in sg.einsum('ij,jk->ik', a, b)")
    if operands:
        dtypes.numeric(op, alike(op, *operands).dtype)
    shapes = tuple(x.shape for x in operands)
    (terms, output), shape = rules.equation(subscripts, shapes), rules.einsum(subscripts, *shapes)

    # An axis that is broadcast under `...` gets a label of its own, and so is summed away.
    fresh = itertools.count()
    axes = [list(zip(term, shape, strict=True)) for term, shape in zip(terms, shapes, strict=True)]
    long = {label for label, size in itertools.chain(*axes) if size != 1}
    relabelled = [tuple(next(fresh) if n == 1 and x in long else x for x, n in own) for own in axes]
    return alike(op, *operands).with_shape(shape), {"terms": relabelled, "output": output}


def _infer_labelled(op: str, *operands: TensorSpec, terms: list[Term], output: Term) -> Inferred:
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


def _diagonal(like: AnyTensor, term: Term, sizes: dict[Label, int]) -> list[AnyTensor]:
    """The indices that give each label one axis."""
    after = {label: len(sizes) - 1 - axis for axis, label in enumerate(sizes)}
    return [
        arange(sizes[label], device=like.device).reshape((sizes[label],) + (1,) * after[label])
        for label in term
    ]


def _contracted(operands: Sequence[AnyTensor], terms: list[Term], output: Term) -> AnyTensor:
    factors = [_without_repeats(factor) for factor in map(_Factor, operands, terms)]
    sizes = {label: size for factor in factors for label, size in factor.sizes().items()}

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
    return factors[0].arranged(*([label] for label in output))


def _without_repeats(factor: _Factor) -> _Factor:
    (x, term), sizes = factor, factor.sizes()
    if len(sizes) == len(term):
        return factor
    diagonal = bind(take.TAKE, x, *_diagonal(x, term, sizes), key=(Indices,) * len(term))
    return _Factor(diagonal, tuple(sizes))


def _summed(factor: _Factor, needed: set[Label]) -> _Factor:
    x, term = factor
    axes = tuple(axis for axis, label in enumerate(term) if label not in needed)
    kept = tuple(label for label in term if label in needed)
    return _Factor(x.sum(axes).astype(x.dtype), kept) if axes else factor


def _product(a: _Factor, b: _Factor, needed: set[Label], sizes: dict[Label, int]) -> _Factor:
    batch = [label for label in a.term if label in b.term and label in needed]
    inner = [label for label in a.term if label in b.term and label not in needed]
    rows = [label for label in a.term if label not in b.term]
    columns = [label for label in b.term if label not in a.term]
    left, right = a.arranged(batch, rows, inner), b.arranged(batch, inner, columns)
    product = left @ right if inner else left * right
    term = (*batch, *rows, *columns)
    return _Factor(in_shape(tuple(sizes[label] for label in term), product), term)


_EINSUM = Primitive("einsum", _infer, vjp=[_vjp], decompose=_contracted)
_EINSUM_OF_ONE = replace(_EINSUM, is_view=True)
_LABELLED = replace(_EINSUM_OF_ONE, infer=_infer_labelled)
