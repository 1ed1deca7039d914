"""Noting the tensors of plain code, for `--shapes` and for editors."""

import ast
import itertools
import re
from collections.abc import Sequence
from typing import Any

from shapegrad._follow import provenance
from shapegrad._follow.findings import Description, Site
from shapegrad._follow.joins import options_of
from shapegrad._follow.provenance import TapeDoubt
from shapegrad._follow.state import run
from shapegrad._follow.values import Doubt, Either
from shapegrad._rules import dtypes, shapes
from shapegrad._tensor.tensor import Tensor

_MAX_NOTED = 8  # different tensors at one place


def record(node: ast.AST, value: Any) -> None:
    tensors = [x for x in options_of(value) if isinstance(x, Tensor)]
    if not tensors or run.summaries:
        return
    seen = run.report.tensors.setdefault(Site.of(run.path, node), [])
    has_rank = len(tensors) == 1 or type(value) is not Either or value.fork.doubt is not Doubt.RANK
    ending = None if has_rank else _common_ending(tensors)
    for x in tensors if len(seen) < _MAX_NOTED else ():
        if (described := _described(x, ending or shapes.show(_sizes(x)))) not in seen:
            seen.append(described)


def _sizes(x: Any) -> Any:
    return tuple("?" if "?" in str(n) else n for n in x.shape)


def _common_ending(tensors: Sequence[Any]) -> str:
    """What shapes of different ranks have in common, such as `(..., 10)`."""
    axes = zip(*(map(str, reversed(_sizes(x))) for x in tensors), strict=False)
    common = [sizes[0] for sizes in itertools.takewhile(lambda x: len(set(x)) == 1, axes)]
    known = itertools.dropwhile("?".__eq__, reversed(common))
    return f"({', '.join(['...', *known])})"


def _described(x: Any, shape: str) -> Description:
    dtype = str(x.dtype) if x.dtype in dtypes.CONCRETE else "?"
    device = re.sub("^_.*", "?", type(x.device).__name__)
    tape = "?" if provenance.of(x).tape_doubt is TapeDoubt.TRACED else type(x.tape).__name__
    return Description(shape, dtype, device, tape)
