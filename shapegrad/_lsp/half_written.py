"""What to check in place of a text that is not valid Python."""

import difflib
import itertools
from collections.abc import Callable, Iterator

_MAX_EDITS = 20  # Each is tried by parsing the whole text.
_MAX_PAIRS = 25  # of an old line and a new one, that are compared within one edit


def with_finished_edits(valid: str, present: str, is_valid: Callable[[str], bool]) -> str:
    """The last valid text, with each of the edits since then that leaves it valid."""
    old, new = valid.split("\n"), present.split("\n")
    blocks = difflib.SequenceMatcher(None, old, new).get_opcodes()
    pieces = [x for _, a, b, c, d in blocks for x in _line_by_line(old[a:b], new[c:d])]
    chosen = [before for before, _ in pieces]
    edits = [(at, after) for at, (before, after) in enumerate(pieces) if before != after]
    for at, after in edits[:_MAX_EDITS]:
        text = "\n".join(itertools.chain(*chosen[:at], after, *chosen[at + 1 :]))
        if is_valid(text):
            chosen[at], valid = after, text
    return valid


def _line_by_line(old: list[str], new: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Splits a short edit at the lines that are most alike, as one may be finished and one not."""
    added = len(new) - len(old)  # A deleted line may have been replaced by the half-written one.
    if old == new or added < 0 or not 1 < len(old) * len(new) <= _MAX_PAIRS:
        yield old, new
        return
    a, b = max(
        ((a, a + shift) for a in range(len(old)) for shift in range(added + 1)),
        key=lambda x: difflib.SequenceMatcher(None, old[x[0]], new[x[1]]).quick_ratio(),
    )
    yield from _line_by_line(old[:a], new[:b])
    yield [old[a]], [new[b]]
    yield from _line_by_line(old[a + 1 :], new[b + 1 :])
