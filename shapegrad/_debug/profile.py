"""`profile`: where the time of a step goes."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from shapegrad._backends.backend import Array, Backend, Kernel
from shapegrad._backends.memory import arrays_in, owner_of
from shapegrad._backends.observer import Observer
from shapegrad._core.context import Interpreter, changed, context
from shapegrad._core.gradients import GradientStore
from shapegrad._core.primitive import Call
from shapegrad._core.tape import Node
from shapegrad._debug.explanation import table

__all__ = ["profile"]


def _attention(
    q: Array, k: Array, v: Array, mask: Array, key: Array, causal: bool, *_: object
) -> float:
    scores = math.prod(q.shape[:-1]) * k.shape[-2] * (0.5 if causal else 1)
    return float(2 * scores * (q.shape[-1] + v.shape[-1]))


# The floating-point operations of a product, from its first result and its arguments.
_FLOPS: dict[str, Callable[..., float]] = {
    **dict.fromkeys(
        ("matmul", "weighted_sum", "linear", "linear_chain"),
        lambda out, x, *_: 2 * out.size * x.shape[-1],
    ),
    "linear_weight_backward": lambda out, grad, x: 2 * grad.size * x.shape[-1],
    "conv": lambda out, x, weight, *_: 2 * out.size * math.prod(weight.shape[1:]),
    "conv_transpose": lambda out, y, weight, *_: 2 * y.size * math.prod(weight.shape[1:]),
    "conv_weight": lambda out, x, y, *_: 2 * y.size * math.prod(out.shape[1:]),
    "attention": lambda out, *args: _attention(*args),
    "attention_backward": lambda out, grad, *args: 2 * _attention(*args),
}


@dataclass
class Row:
    """`flops` counts products alone, and `bytes` what the kernels read and wrote."""

    operation: str
    direction: Literal["forward", "backward", ""]  # neither, for a kernel outside any operation
    calls: int = 0
    seconds: float = 0.0
    flops: float = 0.0
    bytes: int = 0


class _Timer(Observer):
    """Times kernels. One that runs outside any operation has a row of its own."""

    def __init__(self) -> None:
        self.rows: dict[tuple[str, str], Row] = {}
        self.is_in_operation = False
        self._pending = Row("", "")  # the kernels since the last operation ended

    def run(self, backend: Backend, kernel: Kernel, args: tuple[Any, ...]) -> Array:
        start = time.perf_counter()
        result = super().run(backend, kernel, args)
        backend.wait()
        seconds = time.perf_counter() - start
        inputs, outputs = arrays_in(args), arrays_in(result)
        if not outputs and kernel.reference is None:  # declined: other kernels will stand in
            return result
        reads, makes = ({id(owner_of(x)) for x in arrays} for arrays in (inputs, outputs))
        written = arrays_in([args[position] for position in kernel.writes])
        is_view = bool(makes) and makes <= reads and not written
        self._pending.seconds += seconds
        self._pending.bytes += (
            0 if is_view else sum(x.nbytes for x in inputs + (written or outputs))
        )
        self._pending.flops += (
            _FLOPS[kernel.name](outputs[0], *args) if kernel.name in _FLOPS else 0
        )
        if not self.is_in_operation and not context.is_internal:
            self.charge(kernel.name, "")
        return result

    def charge(self, op: str, direction: Any) -> None:
        row, pending = self.rows.setdefault((op, direction), Row(op, direction)), self._pending
        row.calls += 1
        row.seconds += pending.seconds
        row.flops += pending.flops
        row.bytes += pending.bytes
        self._pending = Row("", "")


class _Profiler(Interpreter):
    """Tells the timer which operation its kernels belong to."""

    def __init__(self, timer: _Timer) -> None:
        self._timer = timer

    def process(self, call: Call, inputs: Sequence[Any]) -> Any:
        timer = self._timer
        if (
            context.is_internal
            or timer.is_in_operation
            or call.primitive.makes_data
            or not call.outputs
        ):
            return self.outer.process(call, inputs)
        timer.is_in_operation = True
        try:
            result = self.outer.process(call, inputs)
        finally:
            timer.is_in_operation = False
        timer.charge(call.name, "forward")
        return result

    def differentiate(self, node: Node, grads: GradientStore) -> None:
        with changed(is_internal=True):
            self.outer.differentiate(node, grads)
        self._timer.charge(str(node.name), "backward")


class profile:
    """Times this thread's kernels inside a `with` block, by operation and by pass.

    `print(p)` shows a table of the calls, the time, the rate of the matrix products, and the memory
    that was read and written.

    Attributes:
        seconds: The time of the whole block, Python included.

    >>> with sg.profile() as p:
    ...     grads = nn.Linear(8, 4)(sg.ones((2, 8)).trace()).sum().backward()
    >>> sorted((row.direction, row.flops) for row in p.rows if row.operation == "linear")
    [('backward', 256.0), ('forward', 128.0)]
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        """Of the whole `with` block."""
        self._timer = _Timer()

    def __enter__(self) -> Self:
        self._start = time.perf_counter()
        self._timer.__enter__()
        _Profiler(self._timer).__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        context.interpreter.__exit__()
        self._timer.__exit__()
        self.seconds += time.perf_counter() - self._start

    @property
    def rows(self) -> list[Row]:
        """The rows of the table, the slowest first.

        Each has `operation`, `direction`, `calls`, `seconds`, `flops` and `bytes`.
        """
        return sorted(self._timer.rows.values(), key=lambda row: -row.seconds)

    def __repr__(self) -> str:
        total = self.seconds or math.inf
        outside = Row(
            "Python and the rest", "", seconds=self.seconds - sum(x.seconds for x in self.rows)
        )
        rows = [
            (
                row.operation,
                row.direction,
                str(row.calls or ""),
                f"{1e3 * row.seconds:.3f}",
                f"{row.seconds / total:.1%}",
                f"{row.flops / row.seconds / 1e9:.1f}" if row.flops and row.seconds else "",
                f"{row.bytes / 1e6:.1f}" if row.bytes else "",
            )
            for row in (*self.rows, outside)
        ]
        return table(
            ("operation", "pass", "calls", "ms", "share", "GFLOP/s", "MB"), "<<>>>>>", rows
        )
