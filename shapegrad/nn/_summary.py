"""`summary`."""

import sys
from types import FrameType
from typing import Any

from shapegrad._core.context import changed
from shapegrad._core.status import NO_GRAD
from shapegrad._core.storage import Narrow
from shapegrad._ops.random import Journal, Rng
from shapegrad._rules.shapes import show
from shapegrad._rules.trees import tree_leaves
from shapegrad._tensor.tensor import Tensor
from shapegrad.nn._module import AnyParameter, Module, check_module

__all__ = ["summary"]


class _Text(str):
    def __repr__(self) -> str:  # so that a prompt or a notebook shows the table
        return str(self)


def _bytes_held(x: AnyParameter) -> int:
    return int(x._array.current().nbytes if type(x._array) is Narrow else x._spec.nbytes)


def summary(model: Module, *inputs: object, **named: object) -> str:
    """Runs a model once, and lists the modules that it calls, with their outputs and parameters.

    The call changes nothing: no buffer is written, and no random number is used up.

    Args:
        model: Any module.
        *inputs: The positional arguments of the call.
        **named: Its keyword arguments.

    Returns:
        The table as a string, with a row for each call and a last line of totals.

    >>> print(nn.summary(nn.Sequential(nn.Linear(4, 8), nn.ReLU()), sg.zeros((2, 4))))
    module       output  parameters
    Sequential   (2, 8)          40
      0: Linear  (2, 8)          40
      1: ReLU    (2, 8)           0
    40 parameters, 40 of them trainable, in 160 bytes
    """
    check_module("summary", model)
    names = {id(module): name for name, module in model.named_modules()}
    rows = [["module", "output", "parameters"]]
    running: list[tuple[FrameType, object, list[str]]] = []

    # Modules define `__call__` themselves, so there is no base method in which to watch them.
    def watch(frame: FrameType, event: str, result: Any) -> None:
        code = frame.f_code
        if event == "call" and code.co_name == "__call__" and code.co_argcount:
            module = frame.f_locals.get(code.co_varnames[0])
            is_running = running and running[-1][1] is module
            if isinstance(module, Module) and id(module) in names and not is_running:
                label = f"{names[id(module)]}: {type(module).__name__}".removeprefix(": ")
                count = sum(x.size for x in module.parameters())
                rows.append(["  " * len(running) + label, "", f"{count:,}"])
                running.append((frame, module, rows[-1]))
        elif event == "return" and running and running[-1][0] is frame:
            running.pop()[2][1] = " ".join(show(x.shape) for x in tree_leaves(result, Tensor))

    call: Any = model
    profiler = sys.getprofile()
    with changed(grad_mode=NO_GRAD, is_replay=True), Journal(Rng(0)):
        sys.setprofile(watch)
        try:
            call(*inputs, **named)
        finally:
            sys.setprofile(profiler if callable(profiler) else None)

    a, b, c = (max(map(len, column)) for column in zip(*rows, strict=True))
    parameters = model.parameters()
    totals = (
        f"{sum(x.size for x in parameters):,} parameters, "
        f"{sum(x.size for x in parameters if x.requires_grad):,} of them trainable, "
        f"in {sum(map(_bytes_held, parameters)):,} bytes"
    )
    return _Text("\n".join([*(f"{x:<{a}}  {y:<{b}}  {z:>{c}}" for x, y, z in rows), totals]))
