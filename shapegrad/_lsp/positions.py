"""From a place in the text that was checked to the same place in the text as it is now."""

import difflib
import re

from lsprotocol import types
from pygls.workspace import PositionCodec

from shapegrad._follow.findings import Site


def split_lines(text: str) -> list[str]:
    """With their ends. Unlike `str.splitlines`, Python and the protocol know just these three."""
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)


class Positions:
    def __init__(self, checked: str, present: str, codec: PositionCodec) -> None:
        before, self._lines = (
            [line.rstrip("\r\n") for line in split_lines(x)] or [""] for x in (checked, present)
        )
        self._mark = "\ufeff" * present.startswith("\ufeff")  # which the checked text lacks
        self._lines[0] = self._lines[0].removeprefix(self._mark)
        blocks = difflib.SequenceMatcher(None, before, self._lines).get_matching_blocks()
        self._moved = {old + at: new + at for old, new, size in blocks for at in range(size)}
        self._codec = codec

    def range_of(self, site: Site) -> types.Range | None:
        """It is `None` if the site's first or last line has been edited since."""
        start = self._position(site.line, site.column)
        end = self._position(site.end_line, site.end_column)
        return types.Range(start, end) if start and end else None

    def _position(self, line: int, column: int) -> types.Position | None:
        if (now := self._moved.get(line - 1)) is None:
            return None
        start = self._lines[now].encode(errors="replace")[:column].decode(errors="ignore")
        return types.Position(now, self._codec.client_num_units(self._mark * (now == 0) + start))
