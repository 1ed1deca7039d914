"""Rows for `x.at[key]`."""

from harness import Case, labels, mask

TABLE, CUBE = (4, 3), (2, 3, 4)
_ROWS = "0, c[:, None].expand(6, 3), b"
# A value stays unless a later one has its index.
_IS_LAST = "~(c[:, None] == c).triu(1).any(1)"

CASES = [
    Case(
        "a.at[c].set(b)",
        *(TABLE, (6, 3), labels(4, 6)),
        torch=f"a.index_put((c[{_IS_LAST}],), b[{_IS_LAST}])",
    ),
    *(
        Case(
            f"a.at[c].{how}(b)",
            *(TABLE, (6, 3), labels(4, 6)),
            torch=f"a.scatter_reduce({_ROWS}, '{twin}')",
        )
        for how, twin in (("multiply", "prod"), ("max", "amax"))
    ),
    Case(
        "a.at[b, :, [3, -1, 0]].add(c)",
        *(CUBE, labels(2, 3), (3,)),
        torch="a.transpose(1, 2).index_put((b, torch.tensor([3, 3, 0])), c, True).transpose(1, 2)",
    ),
    Case(
        "a.at[:, b].min(0)",
        TABLE,
        labels(3, 2),
        torch="a.scatter_reduce(1, b.expand(4, 2), a.new_zeros(4, 2), 'amin')",
    ),
    Case(
        "a.at[1, ::2].set(b)",
        *(TABLE, ()),
        # With `select_scatter` and `slice_scatter`, PyTorch's `vmap` differs from its own loop.
        torch="torch.where((torch.arange(4)[:, None] == 1) & (torch.arange(3) % 2 == 0), b, a)",
    ),
    Case(
        "a.at[1:, b].add(2)",
        *(TABLE, mask(3)),
        torch="torch.cat([a[:1], a[1:] + 2 * b])",
    ),
]
