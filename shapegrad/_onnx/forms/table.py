"""The table of forms. A form builds the nodes of one operation.

It is found by the name of the primitive's kernel, or by the primitive's own if it has no kernel. It
takes a wire for each input, and names what else it needs in keyword-only parameters: any of the
primitive's normal parameters, `graph`, `call`, the inputs' `shapes`, and the first output's shape
as `out`. It returns a wire or a list of them, or `None` to leave the case to the decomposition.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from shapegrad._core.primitive import Call, Primitive
from shapegrad._onnx.graph import Graph

Form: TypeAlias = Callable[[Graph, Call, Sequence[Any]], Any]
Function = TypeVar("Function", bound=Callable[..., Any])

FORMS: dict[str, Form] = {}
COMPLEX_FORMS: dict[str, Form] = {}  # for a call with a complex input or output


def key_of(primitive: Primitive) -> str:
    return primitive.kernel.name if primitive.kernel else primitive.name


def form(names: str, table: dict[str, Form] = FORMS) -> Callable[[Function], Function]:
    """Enters the function below it under each of these names."""

    def enter(function: Function) -> Function:
        wanted = inspect.getfullargspec(function).kwonlyargs

        def apply(graph: Graph, call: Call, operands: Sequence[Any]) -> Any:
            known = call.params | {"graph": graph, "call": call}
            known["shapes"] = [x and x.shape for x in call.inputs]
            known["out"] = (call.outputs or call.inputs)[0].shape
            return function(*operands, **{name: known[name] for name in wanted})

        table.update(dict.fromkeys(names.split(), apply))
        return function

    return enter
