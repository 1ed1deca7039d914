"""Drawing a graph of labelled boxes, as Graphviz source or as SVG. All text is escaped."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_PAPER, _INK, _FAINT = "#ffffff", "#1c2733", "#8b95a1"
_CHARACTER, _HEIGHT, _ROW, _GAP, _MARGIN = 7.3, 36, 54, 14, 12  # in pixels


@dataclass(frozen=True, eq=False)
class Box:
    lines: tuple[str, str]
    fill: str | None  # without one it is dashed, and so are the edges into it
    after: tuple[int, ...] = ()  # the earlier rows that lead to it
    beside: tuple[Box, ...] = ()  # boxes that lead to it, and have no row of their own


def dot(rows: Sequence[Box], caption: Sequence[str]) -> str:
    leaves = {box: None for row in rows for box in row.beside}
    names = {box: f"n{position}" for position, box in enumerate([*rows, *leaves])}
    lines = ["digraph tape {", f"  label={_quoted(caption)};", '  node [fontname="monospace"];']
    for box, name in names.items():
        look = f'style=filled, fillcolor="{box.fill}"' if box.fill else "style=dashed"
        shape = "ellipse" if box in leaves else "box"
        lines.append(f"  {name} [shape={shape}, {look}, label={_quoted(box.lines)}];")
        sources = [*(rows[earlier] for earlier in box.after), *box.beside]
        lines += [f"  {names[source]} -> {name};" for source in sources]
    return "\n".join([*lines, "}\n"])


def _quoted(lines: Sequence[str]) -> str:
    # Graphviz reads HTML's entities in plain labels too.
    escaped = (x.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in lines)
    return '"' + "\\n".join(escaped) + '"'


def svg(rows: Sequence[Box], caption: Sequence[str]) -> str:
    """One column. An edge that skips rows is an arc on the left, wider the more it skips."""
    skips = [row - earlier for row, box in enumerate(rows) for earlier in box.after]
    left = _MARGIN + _bulge(max(skips, default=1))
    width, right = max((_width(box.lines) for box in rows), default=0), _width(caption)
    edges: list[str] = []
    boxes: list[str] = []
    for row, box in enumerate(rows):
        middle = _top(row) + _HEIGHT // 2
        boxes += _box(box, left, _top(row), width, radius=4)
        for earlier in box.after:
            start, out = _top(earlier) + _HEIGHT // 2, left - _bulge(row - earlier)
            straight = f"M{left + width // 2},{start} V{middle}"
            arc = f"M{left},{start} C{out},{start} {out},{middle} {left},{middle}"
            edges.append(_edge(straight if earlier == row - 1 else arc, box))
        x = left + width
        for leaf in box.beside:
            edges.append(_edge(f"M{x},{middle} h{_GAP}", box))
            boxes += _box(leaf, x + _GAP, _top(row), _width(leaf.lines), radius=16)
            x += _GAP + _width(leaf.lines)
        right = max(right, x)

    bottom = _top(len(rows))
    size = f'width="{right + _MARGIN}" height="{bottom + 16 * len(caption)}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} style="font: 12px monospace">',
            f'<rect {size} fill="{_PAPER}"/>',
            *edges,
            *boxes,
            *(_text(_MARGIN, bottom + 16 * i, line) for i, line in enumerate(caption)),
            "</svg>",
        ]
    )


def _top(row: int) -> int:
    return _MARGIN + row * _ROW


def _bulge(skipped: int) -> int:
    return min(round(28 * math.sqrt(skipped - 1)), 160)


def _width(lines: Sequence[str]) -> int:
    return round(_CHARACTER * max(map(len, lines))) + 24


def _stroke(box: Box) -> str:
    return f'stroke="{_INK}"' if box.fill else f'stroke="{_FAINT}" stroke-dasharray="4 3"'


def _edge(path: str, into: Box) -> str:
    return f'<path d="{path}" fill="none" {_stroke(into)}/>'


def _box(box: Box, x: int, y: int, width: int, radius: int) -> list[str]:
    frame = f'x="{x}" y="{y}" width="{width}" height="{_HEIGHT}" rx="{radius}"'
    return [
        f'<rect {frame} fill="{box.fill or _PAPER}" {_stroke(box)}/>',
        *(_text(x + 12, y + 15 + 14 * i, line) for i, line in enumerate(box.lines)),
    ]


def _text(x: int, y: int, text: str) -> str:
    return f'<text x="{x}" y="{y}" fill="{_INK}">{escape(text)}</text>'
