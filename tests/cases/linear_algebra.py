"""Rows for `sg.linalg`. The signs of singular vectors and the like are LAPACK's to choose, so the
rows use only what does not depend on them."""

from harness import Case


def shifted(x):
    """Far from singular, even if all the rows of `x` are the same."""
    return f"{x}.tanh() + 4 * sg.eye({x}.shape[-1], dtype={x}.dtype, device={x}.device)"


REGULAR = shifted("a")
POSITIVE = f"(a @ a.transpose(-2, -1) + {shifted('a').partition(' + ')[2]})"
FULL_RANK = "a.tanh() + 4 * sg.eye(a.shape[-2], a.shape[-1], dtype=a.dtype, device=a.device)"

CASES = [
    Case(f"sg.linalg.solve({REGULAR}, b)", (2, 3, 3), (3,)),
    Case(f"sg.linalg.solve({REGULAR}, b)", (3, 3), (2, 3, 2)),
    Case(f"sg.linalg.inv({REGULAR})", (2, 3, 3)),
    Case(
        f"sg.linalg.solve_triangular({REGULAR}, b, upper=False)",
        (2, 1, 3, 3),
        (1, 2, 3, 2),
    ),
    Case(
        "sg.linalg.solve_triangular(a, b, unit_diagonal=True)",
        (3, 3),
        (3,),
        torch="torch.linalg.solve_triangular(a, b[:, None], upper=True, unitriangular=True)[:, 0]",
    ),
    Case(f"sg.linalg.cholesky({POSITIVE})", (2, 3, 3)),
    Case(f"sg.concat([*sg.linalg.qr({FULL_RANK})], -2).square()", (2, 4, 3)),
    Case(f"sg.concat([*sg.linalg.qr({FULL_RANK})], -1).square()", (2, 3)),
]
