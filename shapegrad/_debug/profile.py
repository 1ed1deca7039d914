"""`profile`: where the time of a step goes."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from shapegrad._autodiff.mode import PROFILE, mode
from shapegrad._backends.backend import Array, Backend, Kernel
from shapegrad._backends.memory import arrays_in, owner_of
from shapegrad._backends.observer import Observer
from shapegrad._debug.explanation import table


def _attention(q: Array, k: Array, v: Array, mask: Array, causal: bool, *_: object) -> float:
    scores = math.prod(q.shape[:-1]) * k.shape[-2] * (0.5 if causal else 1)
    return float(2 * scores * (q.shape[-1] + v.shape[-1]))


# The floating-point operations of a product, from its first result and its arguments.
_FLOPS: dict[str, Callable[..., float]] = {
    **dict.fromkeys(
        ("matmul", "linear", "linear_chain"), lambda out, x, *_: 2 * out.size * x.shape[-1]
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


class _Event(NamedTuple):
    kernel: str
    seconds: float
    flops: float
    bytes: int
    reads: set[int]  # the ids of arrays, which it must not keep alive
    makes: set[int]


class _Timer(Observer):
    def __init__(self) -> None:
        self.rows: dict[tuple[str, str], Row] = {}
        self._pending: list[_Event] = []  # an operation is named after its kernels have run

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
        size = 0 if is_view else sum(x.nbytes for x in inputs + (written or outputs))
        flops = _FLOPS[kernel.name](outputs[0], *args) if kernel.name in _FLOPS else 0
        self._pending.append(_Event(kernel.name, seconds, flops, size, reads, makes))
        return result

    def finished(self, op: str, out: Array, inputs: Sequence[Array]) -> None:
        """The operation's kernels are those that its result came from, back to its inputs."""
        given = {id(owner_of(x)) for x in inputs}
        wanted, own, others = {id(owner_of(out))} - given, [], []
        for event in reversed(self._pending):
            if wanted.isdisjoint(event.makes) and not (event.makes & given and not event.bytes):
                others.append(event)
            else:
                own.append(event)
                wanted = (wanted - event.makes | event.reads) - given
        self._add(op, "forward", own)
        self._pending = others
        self.settle()

    def differentiate(self, op: str, closure: Callable[[], None]) -> None:
        self.settle()
        closure()
        self._add(op, "backward", self._pending)
        self._pending = []

    def settle(self) -> None:
        for event in self._pending:
            self._add(event.kernel, "", [event])
        self._pending = []

    def _add(self, op: str, direction: Any, events: list[_Event]) -> None:
        row = self.rows.setdefault((op, direction), Row(op, direction))
        row.calls += 1
        for event in events:
            row.seconds += event.seconds
            row.flops += event.flops
            row.bytes += event.bytes


class profile:
    """Times this thread's kernels, by operation. `print(p)` shows a table, and `p.rows` has it.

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
        mode.outer.append(mode.flags)
        mode.flags |= PROFILE
        self._start = time.perf_counter()
        self._timer.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._timer.__exit__(*exception)
        self.seconds += time.perf_counter() - self._start
        mode.flags = mode.outer.pop()
        self._timer.settle()

    @property
    def rows(self) -> list[Row]:
        """The slowest first."""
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
