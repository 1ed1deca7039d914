"""The graph: kernels in order, which read and make views of buffers.

An operation that only makes a view leaves no node. Every buffer keeps the layout that it had at
capture, so a view is the same few numbers on every replay.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from shapegrad._backends.backend import Array, Backend, Kernel
from shapegrad._backends.memory import view_of
from shapegrad._rules.shapes import Sizes
from shapegrad._rules.trees import tree_leaves, tree_map


@dataclass(eq=False, slots=True)
class Buffer:
    """An input is given on each call, and a temporary is made by one node. State was there before
    the call and is read afresh, where a constant is the graph's own."""

    kind: Literal["input", "temporary", "state", "constant"]
    nbytes: int
    array: Array = None  # of state or a constant


@dataclass(frozen=True, slots=True)
class View:
    buffer: Buffer
    offset: int
    shape: Sizes
    strides: Sizes  # in bytes, and zero along an axis of size one
    dtype: Any

    @classmethod
    def of(cls, buffer: Buffer, offset: int, array: Array) -> View:
        strides = (step * (size > 1) for size, step in zip(array.shape, array.strides, strict=True))
        return cls(buffer, offset, array.shape, tuple(strides), array.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        step = self.dtype.itemsize
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if size > 1 and stride != step:
                return False
            step *= size
        return True

    def another(self) -> View:
        """A view with the same layout, of a new temporary buffer."""
        return replace(self, buffer=Buffer("temporary", self.buffer.nbytes))

    def within(self, owner: Array, start: int = 0) -> Array:
        """The view as an array, given that its buffer starts `start` bytes into `owner`."""
        return view_of(owner, start + self.offset, self.shape, self.strides, self.dtype)


@dataclass(frozen=True, eq=False)
class Node:
    backend: Backend
    kernel: Kernel
    args: tuple[Any, ...]
    outputs: tuple[View, ...]  # each is the whole of a new temporary

    @functools.cached_property
    def inputs(self) -> list[View]:
        return tree_leaves(self.args, View)

    @functools.cached_property
    def written(self) -> set[Buffer]:
        return {x.buffer for x in tree_leaves([self.args[at] for at in self.kernel.writes], View)}

    @property
    def writes_state(self) -> bool:
        return any(buffer.kind == "state" for buffer in self.written)


@dataclass(frozen=True)
class Graph:
    inputs: tuple[View, ...]
    nodes: Sequence[Node]
    results: tuple[View, ...]

    @functools.cached_property
    def places(self) -> dict[Node, int]:
        return {node: place for place, node in enumerate(self.nodes)}

    @functools.cached_property
    def producers(self) -> dict[Buffer, Node]:
        return {output.buffer: node for node in self.nodes for output in node.outputs}

    @functools.cached_property
    def readers(self) -> Mapping[Buffer, list[Node | None]]:
        """`None` stands for the caller, who reads the results."""
        readers: dict[Buffer, list[Node | None]] = defaultdict(list)
        for node, views in (*((node, node.inputs) for node in self.nodes), (None, self.results)):
            for buffer in {view.buffer for view in views}:
                readers[buffer].append(node)
        return readers

    @functools.cached_property
    def _written(self) -> tuple[set[Buffer], bool]:
        written = {buffer for node in self.nodes for buffer in node.written}
        return written, any(buffer.kind == "state" for buffer in written)

    def is_stable(self, buffer: Buffer) -> bool:
        """Whether it holds one value throughout. Two buffers of state may be the same memory."""
        written, writes_state = self._written
        return not (buffer in written or (buffer.kind == "state" and writes_state))

    def writes_between(self, first: Node, last: Node) -> bool:
        """Whether anything is written by `first`, or by a node after it and before `last`."""
        return any(node.written for node in self.nodes[self.places[first] : self.places[last]])

    def only_reader(self, view: View) -> Node | None:
        """The node that alone reads this output, once and whole, if nothing writes to it."""
        reader, *others = self.readers[view.buffer] or [None]
        if reader is None or others or not self.is_stable(view.buffer):
            return None
        return reader if [x for x in reader.inputs if x.buffer is view.buffer] == [view] else None

    def replaced(self, changes: Mapping[Node, Sequence[Node]]) -> Graph:
        """The graph with each node in `changes` replaced by the nodes that it maps to."""
        return self.rewritten(lambda node: changes.get(node, [node]))

    def rewritten(self, change: Callable[[Node], Sequence[Node] | Mapping[Buffer, View]]) -> Graph:
        """`change` gives the nodes to put in a node's place; or else, for each of its outputs, a
        view that starts the same bytes elsewhere. It sees a node with such moves applied."""
        moves: dict[Buffer, View] = {}

        def moved(view: View) -> View:
            to = moves.get(view.buffer)
            if to is None:
                return view
            return replace(view, buffer=to.buffer, offset=to.offset + view.offset)

        def nodes() -> Iterator[Node]:
            for node in self.nodes:
                if any(view.buffer in moves for view in node.inputs):
                    node = replace(node, args=tree_map(moved, node.args, View))
                if isinstance(outcome := change(node), Mapping):
                    moves.update(outcome)
                else:
                    yield from outcome

        return Graph(self.inputs, list(nodes()), tuple(map(moved, self.results)))
