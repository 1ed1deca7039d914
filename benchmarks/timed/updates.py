"""Indexed updates, scans and searches."""

from timed.operation import SQUARE, Operation

_EDGES = "edges = ids.tile((10,))"  # ten rows of `b` for each of `a`
_MAX = "a.scatter_reduce(0, edges[:, None].expand_as(b), b, 'amax')"
_UPDATES = [
    ("a.at[edges].max(b)", [(5000, 64), (50000, 64)], _MAX, _EDGES),
    ("a.at[edges].max(b)", [(5000, 4), (50000, 4)], _MAX, _EDGES),
    ("a.at[edges].add(b)", [(5000, 64), (50000, 64)], "a.index_add(0, edges, b)", _EDGES),
    ("a.at[few].set(b)", [(5000, 256), (1000, 256)], "a.index_copy(0, few, b)", "few = ids[:1000]"),
]
OPERATIONS = [
    *(
        Operation(source, shapes, torch, setup=setup, has_backward=has_backward)
        for source, shapes, torch, setup in _UPDATES
        for has_backward in (False, True)
    ),
    *(Operation(f"a.{f}(1)", SQUARE, has_backward=True) for f in ("cumprod", "logcumsumexp")),
    Operation("lib.searchsorted(a, b)", [(4096, 64), (4096, 128)], setup="a = a.sort()[0]"),
]
