"""What a capture costs and what it saves, estimated from counts.

A clock would be more exact. But a replay may differ from eager code in the last bits, so which
calls are replayed must not depend on the machine or on its load. Only the ratios between these
times matter, and each errs on the side of capturing less.
"""

from typing import NamedTuple

from shapegrad._compile.graph import Graph
from shapegrad._compile.signature import Arguments

# These are in microseconds.
_CAPTURE, _CAPTURE_PER_OPERATION, _CAPTURE_PER_PLACE = 1200.0, 150.0, 10.0
_EAGER_PER_OPERATION, _SAVED_PER_OPERATION = 2.5, 1.75
_KERNELS_PER_BYTE = 1 / 20_000
_LOOKUP, _LOOKUP_PER_ARGUMENT = 6.0, 1.5
_REPLAY, _REPLAY_PER_PLACE = 4.0, 0.03

_BYTES_PER_OPERAND, _BYTES_PER_PLACE = 1000, 400


class Costs(NamedTuple):
    capture: float
    eager: float  # of one call
    saving: float  # of one replay, against an eager call
    lookup: float  # of making a call's key, and finding no capture for it
    nbytes: int  # of the Python objects that make up the capture


def estimate(graph: Graph, operations: int, places: int, given: Arguments) -> Costs:
    """`graph` is that of the capture, before any pass, and `places` counts those of its guard."""
    kernels = _KERNELS_PER_BYTE * sum(buffer.nbytes for buffer in graph.producers)
    python = _CAPTURE + _CAPTURE_PER_OPERATION * operations + _CAPTURE_PER_PLACE * places
    arguments = len(given.args) + len(given.kwargs) + len(given.values) + len(given.containers)
    lookup = _LOOKUP + _LOOKUP_PER_ARGUMENT * arguments
    overhead = lookup + _REPLAY + _REPLAY_PER_PLACE * places
    operands = sum(len(node.inputs) + len(node.outputs) for node in graph.nodes)
    return Costs(
        capture=python + 2 * kernels,
        eager=_EAGER_PER_OPERATION * max(operations, 1) + kernels,
        saving=max(_SAVED_PER_OPERATION * operations - overhead, 0.0),
        lookup=2 * lookup,  # Between eager calls, its code has left the processor's caches.
        nbytes=_BYTES_PER_OPERAND * operands + _BYTES_PER_PLACE * places,
    )
