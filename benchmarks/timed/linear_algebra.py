"""The solves and factorisations that training steps use."""

from timed.operation import Operation

POSITIVE_DEFINITE = "a = a @ a.transpose(-2, -1) / a.shape[-1] + lib.eye(a.shape[-1])"

OPERATIONS = [
    Operation(source, shapes, setup=POSITIVE_DEFINITE, has_backward=has_backward)
    for matrices, sides in [((500, 500), (500, 32)), ((1000, 8, 8), (1000, 8, 1))]
    for source, shapes in [
        ("lib.linalg.cholesky(a)", [matrices]),
        ("lib.linalg.solve(a, b)", [matrices, sides]),
        ("lib.linalg.solve_triangular(a, b, upper=False)", [matrices, sides]),
        ("lib.linalg.inv(a)", [matrices]),
        ("lib.linalg.slogdet(a).logabsdet", [matrices]),
    ]
    for has_backward in (False, True)
]
