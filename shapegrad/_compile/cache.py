"""The captures that a compiled function keeps, within a bound on their number and their memory."""

from collections import Counter
from collections.abc import Iterator, Sequence

from shapegrad._compile.entry import Entry

MIN_CAPTURES = 16  # These are kept whatever their size, and one signature gets no more.
MAX_CAPTURES = 256
MAX_BYTES = 128 << 20  # for those beyond `MIN_CAPTURES`

# A full cache gives up a capture only for a signature that came this often while it lay idle.
# Otherwise a cycle that is longer than the cache would evict each capture just before its turn.
_CALLS_TO_EVICT = 8


class Cache:
    def __init__(self) -> None:
        # Each has the number of the call that used it last, and the most recent comes last.
        self._used: dict[Entry, int] = {}
        self._by_signature: dict[int, list[Entry]] = {}  # the most recently used first
        self._is_full = False

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._used)

    def __len__(self) -> int:
        return len(self._used)

    def candidates(self, signature: int) -> Sequence[Entry]:
        """The captures whose key has this hash."""
        return self._by_signature.get(signature, ())

    def mark_used(self, entry: Entry, call: int) -> None:
        self._used.pop(entry, None)
        self._used[entry] = call
        alike = self.candidates(entry.signature)
        if not alike or alike[0] is not entry:
            self._by_signature[entry.signature] = [entry, *(x for x in alike if x is not entry)]

    def min_rate(self, call: int) -> float:
        """The fraction of all calls that a signature must have for the cache to make room for
        it."""
        if not self._is_full:
            return 0.0
        return _CALLS_TO_EVICT / (call + 1 - next(iter(self._used.values()), 0))

    def add(self, entry: Entry, call: int) -> None:
        self.mark_used(entry, call)
        self._keep(self._fitting())

    def remove(self, signature: int) -> None:
        self._keep([x for x in reversed(self._used) if x.signature != signature])
        self._is_full = False

    def _fitting(self) -> list[Entry]:
        """The captures that fit in the cache, the most recent first. An array counts only for the
        first capture that holds it, so the parameters in use are free, but those of a replaced
        model are not."""
        kept: list[Entry] = []
        counts: Counter[int] = Counter()
        arrays: set[int] = set()
        total = nbytes = 0
        for entry in reversed(self._used):
            counts[entry.signature] += 1
            if counts[entry.signature] > MIN_CAPTURES:
                continue
            own = entry.arrays.keys() - arrays
            nbytes = entry.costs.nbytes + sum(entry.arrays[x] for x in own)
            total += nbytes if len(kept) >= MIN_CAPTURES else 0
            if total > MAX_BYTES or len(kept) == MAX_CAPTURES:
                break
            kept.append(entry)
            arrays |= own
        has_room = len(kept) < MAX_CAPTURES and total + nbytes <= MAX_BYTES
        self._is_full = len(kept) >= MIN_CAPTURES and not has_room
        return kept

    def _keep(self, entries: Sequence[Entry]) -> None:
        by_signature: dict[int, list[Entry]] = {}
        for entry in entries:
            by_signature.setdefault(entry.signature, []).append(entry)
        self._used, self._by_signature = {x: self._used[x] for x in entries[::-1]}, by_signature
