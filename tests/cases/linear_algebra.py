"""Rows for `sg.linalg`. The signs of singular vectors and the like are LAPACK's to choose, so the
rows square them."""

import numpy as np
from harness import Case, Input


class Regular(Input):
    """Matrices that are far from singular, and whose singular values lie apart. They come in a
    batch, since one of the layouts repeats the first item."""

    def draw(self, rng):
        diagonal = np.eye(*self.shape[-2:]) * np.arange(1, self.shape[-1] + 1)
        return diagonal + rng.uniform(-0.2, 0.2, self.shape)


SQUARES, SQUARE = Regular((2, 2, 2)), Regular((1, 3, 3))
TALL, WIDE = Regular((1, 3, 2)), Regular((1, 2, 3))
SYMMETRIC = "a + a.transpose(1, 2)"

CASES = [
    Case("sg.linalg.solve(a.flip((1,)), b)", SQUARES, (2,)),
    Case("sg.linalg.solve(a[0], b)", SQUARES, (2, 2, 3)),
    Case("sg.linalg.inv(a)", SQUARES),
    Case("sg.linalg.solve_triangular(a, b, upper=False)", Regular((2, 1, 2, 2)), (1, 2, 2, 1)),
    Case(
        "sg.linalg.solve_triangular(a, b, unit_diagonal=True)",
        (3, 3),
        (3,),
        torch="torch.linalg.solve_triangular(a, b[:, None], upper=True, unitriangular=True)[:, 0]",
    ),
    Case(f"sg.linalg.cholesky({SYMMETRIC})", SQUARE),
    Case("sg.linalg.qr(a).Q.square()", TALL),
    Case("sg.linalg.qr(a).R.square()", WIDE),
    Case(f"sg.linalg.eigh({SYMMETRIC}).eigenvalues", SQUARES),
    Case(f"sg.linalg.eigh({SYMMETRIC}).eigenvectors.square()", SQUARE),
    Case("sg.linalg.svd(a, False).U.square()", TALL),
    Case("sg.linalg.svd(a, False).Vh.square()", WIDE),
    Case("sg.linalg.pinv(a)", WIDE),
    Case("sg.linalg.lstsq(a, b).solution", TALL, (1, 3, 2)),
    Case("sg.linalg.det(a)", SQUARE),
    Case("sg.linalg.slogdet(a.flip((1,))).logabsdet", SQUARES),
    Case("sg.linalg.matrix_exp(a / 4)", (2, 2)),
    Case("sg.linalg.matrix_norm(a, 'nuc')", TALL),
    Case("sg.linalg.trace(a, offset=1)", (2, 3, 3), torch="a.diagonal(1, -2, -1).sum(-1)"),
    Case("sg.linalg.cross(a, b, axis=0)", (3, 2), (3, 1)),
]
