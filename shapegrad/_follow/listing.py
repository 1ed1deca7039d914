"""What `--shapes` shows of plain code."""

import ast
import re
from typing import Any

from shapegrad._follow import provenance
from shapegrad._follow.joins import options_of
from shapegrad._follow.provenance import TapeDoubt
from shapegrad._follow.state import run
from shapegrad._follow.values import Doubt, Either
from shapegrad._rules import dtypes, shapes
from shapegrad._tensor.tensor import Tensor


def record(target: Any, value: Any) -> None:
    tensors = [x for x in options_of(value) if isinstance(x, Tensor)]
    if tensors and not isinstance(target, ast.Subscript) and not run.summaries:
        has_rank = (
            len(tensors) == 1 or type(value) is not Either or value.fork.doubt is not Doubt.RANK
        )
        seen = run.report.shapes.setdefault((run.path, target.lineno, ast.unparse(target)), {})
        seen.update(dict.fromkeys(_described(x, has_rank) for x in tensors))


def _described(x: Any, has_rank: bool) -> str:
    sizes: Any = tuple("?" if "?" in str(n) else n for n in x.shape)
    shape = shapes.show(sizes) if has_rank else "(...)"
    dtype = x.dtype if x.dtype in dtypes.CONCRETE else "?"
    device = type(x.device).__name__
    tape = "?" if provenance.of(x).tape_doubt is TapeDoubt.TRACED else type(x.tape).__name__
    return f"{shape} {dtype} {re.sub('^_.*', '?', device)} {tape}"
