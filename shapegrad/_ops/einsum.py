"""`einsum`, as sums and matrix products. Its derivative is another `einsum`."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from shapegrad._autodiff.record import Edge, record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._ops import operands
from shapegrad._ops.arithmetic import mul
from shapegrad._ops.broadcast import broadcast_to, sum
from shapegrad._ops.create import positions
from shapegrad._ops.move import astype, in_shape, permuted
from shapegrad._ops.products import matmul
from shapegrad._ops.take import Key, put, take
from shapegrad._rules import dtypes, einsum as rules
from shapegrad._rules.einsum import Label, Term
from shapegrad._rules.shapes import Sizes


class _Factor(NamedTuple):
    value: Value
    term: Term

    def sizes(self) -> dict[Label, int]:
        return dict(zip(self.term, self.value.shape, strict=True))

    def arranged(self, *groups: Sequence[Label]) -> Value:
        """With one axis for each group of labels."""
        sizes, order = self.sizes(), tuple(map(self.term.index, itertools.chain(*groups)))
        shape = tuple(math.prod(sizes[label] for label in group) for group in groups)
        return in_shape(shape, permuted("permute", self.value, order))


def einsum(subscripts: str, inputs: Sequence[Value]) -> Value:
    if not isinstance(subscripts, str):
        raise TypeError("einsum: the subscripts come first, as in sg.einsum('ij,jk->ik', a, b)")
    shapes = tuple(x.shape for x in inputs)
    if inputs:
        operands.check_all_alike("einsum", *inputs)
        dtypes.numeric("einsum", inputs[0].dtype)
    terms, output = rules.equation(subscripts, shapes)
    rules.einsum(subscripts, *shapes)

    # An axis that is broadcast under `...` gets a label of its own, and so is summed away.
    fresh = itertools.count()
    axes = [list(zip(term, shape, strict=True)) for term, shape in zip(terms, shapes, strict=True)]
    long = {label for label, size in itertools.chain(*axes) if size != 1}
    relabelled = (tuple(next(fresh) if n == 1 and x in long else x for x, n in own) for own in axes)
    return _einsum(list(map(_Factor, inputs, relabelled)), output)


def _einsum(factors: list[_Factor], output: Term) -> Value:
    def edge(position: int) -> Edge:
        (x, term), others = factors[position], factors[:position] + factors[position + 1 :]
        shape = x.shape
        return x, lambda g: _gradient([_Factor(g, output), *others], term, shape)

    return record(
        "einsum", unrecorded(_contracted, factors, output), *map(edge, range(len(factors)))
    )


def _gradient(factors: list[_Factor], term: Term, shape: Sizes) -> Value:
    sizes = dict(zip(term, shape, strict=True))
    known = tuple(label for label in sizes if any(label in factor.term for factor in factors))
    grad = _einsum(factors, known)
    if len(known) < len(sizes):  # the result does not vary along what this factor alone sums
        grad = in_shape(tuple(sizes[label] if label in known else 1 for label in sizes), grad)
        grad = broadcast_to(grad, tuple(sizes.values()))
    return (
        grad if len(sizes) == len(term) else put("put", grad, shape, _diagonal(grad, term, sizes))
    )


def _diagonal(like: Value, term: Term, sizes: dict[Label, int]) -> Key:
    """The key that gives each label one axis."""
    after = {label: len(sizes) - 1 - axis for axis, label in enumerate(sizes)}
    return tuple(positions(sizes[label], like.backend, after[label]) for label in term)


def _contracted(factors: list[_Factor], output: Term) -> Value:
    factors = [_without_repeats(factor) for factor in factors]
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
    return _Factor(take("index", x, _diagonal(x, term, sizes)), tuple(sizes))


def _summed(factor: _Factor, needed: set[Label]) -> _Factor:
    x, term = factor
    axes = tuple(axis for axis, label in enumerate(term) if label not in needed)
    kept = tuple(label for label in term if label in needed)
    return _Factor(astype(sum(x, axes), x.dtype), kept) if axes else factor


def _product(a: _Factor, b: _Factor, needed: set[Label], sizes: dict[Label, int]) -> _Factor:
    batch = [label for label in a.term if label in b.term and label in needed]
    inner = [label for label in a.term if label in b.term and label not in needed]
    rows = [label for label in a.term if label not in b.term]
    columns = [label for label in b.term if label not in a.term]
    product = (matmul if inner else mul)(
        a.arranged(batch, rows, inner), b.arranged(batch, inner, columns)
    )
    term = (*batch, *rows, *columns)
    return _Factor(in_shape(tuple(sizes[label] for label in term), product), term)
