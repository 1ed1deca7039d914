"""What the rows of `sg.linalg` cannot show: large or bad matrices, options and repeated values."""

import math
import re

import numpy as np
import pytest
import scipy.linalg
import threadpoolctl
from harness import evaluate, names_of, weighted
from test_operations import check_gradients

import shapegrad as sg
from shapegrad import linalg, nn
from shapegrad._backends.cpu import CPU
from shapegrad.linalg._lapack import lapack_kernel


def drawn(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def positive_definite(*shape):
    a = drawn(*shape, shape[-1])
    return a @ a.mT / max(shape[-1], 1) + np.eye(shape[-1])


def close(actual, expected, tolerance=1e-10):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual.detach().numpy(), expected, rtol=tolerance, atol=tolerance)


def check_solvers(size, columns, dtype, device=None):
    """The rows of `general` are shuffled, so it needs pivots."""
    symmetric, b = positive_definite(2, size), drawn(2, size, columns)
    general = np.random.default_rng(0).permutation(symmetric + drawn(size, size) / size, axis=1)
    tolerance = 1e-10 if dtype is sg.f64 else 2e-4

    def ours(x):
        return sg.tensor(x, dtype=dtype, device=device)

    close(linalg.cholesky(ours(symmetric)), np.linalg.cholesky(symmetric), tolerance)
    close(linalg.inv(ours(general)), np.linalg.inv(general), tolerance)
    for found, expected in zip(
        linalg.slogdet(ours(general)), np.linalg.slogdet(general), strict=True
    ):
        close(found, expected, tolerance)
    x, pullback = sg.vjp(lambda b: linalg.solve(ours(general), b), ours(b))
    close(x, np.linalg.solve(general, b), tolerance)
    close(pullback(ours(b))[0], np.linalg.solve(general.mT, b), tolerance)
    for lower, triangle in ((True, np.tril), (False, np.triu)):
        a = ours(np.where(triangle(symmetric) != 0, symmetric, np.nan))
        for trans, meant in enumerate((triangle(symmetric), triangle(symmetric).mT)):
            x = linalg.solve_triangular(a, ours(b), trans, lower)
            close(x, np.linalg.solve(meant, b), tolerance)


@pytest.mark.parametrize("dtype", [sg.f32, sg.f64])
@pytest.mark.parametrize(
    ("size", "columns"),
    [(1, 17), (4, 3), (7, 5), (16, 1), (32, 16), (17, 17), (33, 2), (70, 1), (150, 270)],
)
def test_native_solvers_match_numpy_without_calling_it(size, columns, dtype, isa, monkeypatch):
    monkeypatch.setattr("shapegrad.linalg._lapack.ONE_BLAS_THREAD", None)
    check_solvers(size, columns, dtype)


def test_solvers_match_numpy_on_each_device(device):
    check_solvers(70, 3, sg.f64, device)


def test_batches_that_are_not_evenly_spaced_in_memory():
    a, b = positive_definite(3, 2, 3), drawn(2, 1, 3, 2)
    swapped = sg.tensor(a).transpose(0, 1)
    close(linalg.solve(swapped, sg.tensor(b)), np.linalg.solve(a.swapaxes(0, 1), b))
    close(
        linalg.cholesky(swapped[:, None, ::-1]), np.linalg.cholesky(a.swapaxes(0, 1)[:, None, ::-1])
    )


def test_the_number_of_threads_changes_no_bit():
    a, b = (sg.tensor(x, dtype=sg.f32) for x in (positive_definite(300), drawn(300, 65)))
    before, results = sg.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            sg.set_num_threads(threads)
            found = linalg.cholesky(a), linalg.solve(a.flip(0), b), linalg.inv(a[:257, :257])
            results.append([x.numpy().tobytes() for x in found])
    finally:
        sg.set_num_threads(before)
    assert results[0] == results[1] == results[2]


OPTIONS = [
    *(f"qr(a, '{mode}')" for mode in ("reduced", "complete", "r")),
    *(f"svd(a, {options})" for options in ("True", "False", "compute_uv=False")),
    *(f"matrix_norm(a, ord={x!r})" for x in ("fro", "nuc", 1, 2)),
    "matrix_norm(a, ord=float('inf'), keepdims=True)",
    *("pinv(a)", "pinv(a, 0.5)", "pinv(a, rtol=0.5)", "trace(a)", "trace(a, offset=-1)"),
]
OF_SQUARES = ["eigh(a)", "eigh(a, 'U')", "det(a)", "slogdet(a)", "inv(a)", "solve(a, a)"]


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("shape", [(2, 4, 3), (2, 3), (3, 3), (0, 2, 2), (2, 0, 0), (3, 0), (0, 2)])
def test_results_are_numpys_and_have_gradients(shape, device):
    a = drawn(*shape)
    smallest = [f"matrix_norm(a, ord=-{x})" for x in (1, 2, "float('inf')") if all(shape[-2:])]
    for source in OPTIONS + smallest + OF_SQUARES * (shape[-1] == shape[-2]):
        x = sg.tensor(a, device=device)
        ours = eval(source, {**names_of(linalg), "a": x.trace()})
        if "norm" in source and not a.size:  # which older NumPy refuses
            theirs = np.zeros(shape[:-2] + (1, 1) * ("keepdims" in source))
        else:
            theirs = eval(source, {**vars(np.linalg), "a": a})
        assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
        for found, expected in zip(as_tuple(ours), as_tuple(theirs), strict=True):
            close(found.abs(), np.abs(expected))
        assert sum(map(weighted, as_tuple(ours))).backward()[x].shape == shape


@pytest.mark.parametrize(("rows", "columns"), [(5, 3), (3, 3), (2, 4), (0, 2), (2, 0)])
def test_lstsq_gives_what_numpy_does(rows, columns, device):
    a = drawn(rows, columns)
    for b in (drawn(rows), drawn(rows, 2)):
        ours = linalg.lstsq(sg.tensor(a, device=device), sg.tensor(b, device=device))
        for found, expected in zip(ours, np.linalg.lstsq(a, b), strict=True):
            close(found, expected)


def test_lstsq_fits_well_with_a_bad_condition_or_a_low_rank():
    t = np.linspace(0, 1, 50)
    powers = sg.tensor(np.vander(t, 14))
    close(powers @ linalg.lstsq(powers, sg.tensor(np.exp(t))).solution, np.exp(t), 1e-11)
    x, residuals, rank, _ = linalg.lstsq(sg.ones((2, 3, 2)), sg.tensor([1.0, 2.0, 3.0]), -1)
    close(sg.concat([x, residuals, rank[:, None].astype(sg.f32)], 1), [[1, 1, 2, 1]] * 2, 1e-5)


def test_only_one_triangle_is_read(device):
    a = positive_definite(3)
    lower = sg.tensor(np.where(np.tri(3), a, np.nan), device=device)
    close(linalg.cholesky(lower), np.linalg.cholesky(a))
    close(linalg.cholesky(lower.T, upper=True), np.linalg.cholesky(a).T)
    close(linalg.eigh(lower.T, "U").eigenvalues, np.linalg.eigvalsh(a))
    x = linalg.solve_triangular(lower, sg.tensor(a, device=device), lower=True, unit_diagonal=True)
    close(x, scipy.linalg.solve_triangular(a, a, lower=True, unit_diagonal=True))


def test_matrix_exp_and_its_gradient_hold_at_any_scale(device):
    a = drawn(4, 3, 3) * np.array([0, 1e-3, 1, 30])[:, None, None]
    out, pullback = sg.vjp(linalg.matrix_exp, sg.tensor(a, device=device))
    close(out, scipy.linalg.expm(a))
    for scale in (1e-100, 1e100):
        (grad,) = pullback(sg.tensor(drawn(4, 3, 3) * scale, device=device))
        pairs = zip(a.mT, drawn(4, 3, 3), strict=True)
        close(grad / scale, [scipy.linalg.expm_frechet(*pair)[1] for pair in pairs], 1e-9)


def with_ones(solver):
    return lambda a: solver(a, sg.ones((a.shape[-1],), a.dtype, a.device))


SOLVERS = {"inv": linalg.inv} | {
    name: with_ones(getattr(linalg, name)) for name in ("solve", "solve_triangular")
}
REFUSING = SOLVERS | {
    name: getattr(linalg, name) for name in ("cholesky", "qr", "svd", "eigh", "pinv")
}
REFUSING |= {"lstsq": with_ones(linalg.lstsq), "matrix_norm": lambda a: linalg.matrix_norm(a, 2)}
NOT_FINITE = [[[1, x], [x, 1]] for x in (math.nan, -math.inf)] + [[[math.inf, 0], [0, 1]]]


def among_good(matrix, device):
    batch = np.tile(np.eye(2, dtype=np.float32), (2, 3, 1, 1))
    batch[1, 1] = matrix
    return sg.tensor(batch, device=device)


@pytest.mark.parametrize(
    ("name", "matrices", "cause"),
    [
        *((name, NOT_FINITE, "has a NaN or an infinity") for name in REFUSING),
        *((name, [[[1, 2], [0, 0]], [[0, 0], [0, 0]]], "is singular") for name in SOLVERS),
        ("cholesky", [[[1, 2], [2, 1]], [[1, 1], [1, 1]]], "is not positive definite"),
    ],
)
def test_a_bad_matrix_is_named_eagerly_and_in_a_replay(name, matrices, cause, device, capfd):
    function = REFUSING[name]
    unread = sg.compile(lambda a: (function(a), a + 1)[1])
    unread(among_good(np.eye(2), device))
    for matrix in matrices:
        for call in (function, unread):
            with pytest.raises(
                sg.LinAlgError, match=rf"^{name}: matrix \[1, 1\] of the batch {cause}"
            ):
                call(among_good(matrix, device))
        with pytest.raises(sg.LinAlgError, match=f"^{name}: the matrix {cause}"):
            function(among_good(matrix, device)[1, 1])
    assert unread.captures == 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "function", [linalg.det, linalg.matrix_exp, lambda a: linalg.slogdet(a)[1]]
)
def test_elsewhere_a_matrix_that_is_not_finite_spoils_only_its_own_result(function, device):
    for matrix in NOT_FINITE:
        for result in evaluate(function, [among_good(matrix, device)]):
            is_nan = np.isnan(result).reshape(6, -1)
            assert is_nan[4].all()
            assert is_nan.any(1).sum() == 1


def test_a_right_side_that_is_not_finite_is_no_error(device):
    b = sg.tensor([[math.nan, 1], [1, 2]], device=device)
    for solver in (linalg.solve, linalg.solve_triangular):
        x = solver(2 * sg.eye(2, device=device), b).numpy()
        assert (np.isnan(x[0, 0]), x[:, 1].tolist()) == (True, [0.5, 1])


def test_a_replay_goes_on_with_numpy_where_the_native_factors_are_in_doubt():
    both = sg.compile(sg.value_and_grad(lambda a: SOLVERS["solve"](a).sum() + linalg.slogdet(a)[1]))
    for small in (0.5, 2.0**-30, 0.25):
        value, grad = both(sg.tensor([[1, 0], [0, small]]))
        assert value.item() == pytest.approx(1 + 1 / small + math.log(small))
        assert grad[1, 1].item() == pytest.approx(1 / small - 1 / small**2)


def test_determinants_at_singular_matrices(device):
    singular = [[[1.0, 2, 3], [2, 4, 6], [1, 0, 1]], np.ones((3, 3)), np.zeros((3, 3)), np.eye(3)]
    check_gradients(linalg.det, [np.array(singular)], device)
    a = among_good([[1, 2], [2, 4]], device)
    sign, logarithm = linalg.slogdet(a.trace())
    assert (sign[1, 1].item(), logarithm[1, 1].item()) == (0, -math.inf)
    masked = sg.where(sign != 0, logarithm, 0).sum().backward()[a]
    close(masked, among_good(np.zeros((2, 2)), device).numpy())
    assert np.isnan(evaluate(lambda a: linalg.slogdet(a)[1], [a])[1][1, 1]).all()


def projector(vectors):
    return vectors @ vectors.T


ROTATION = np.linalg.qr(drawn(3, 3)).Q
TWICE = ROTATION @ np.diag([1.0, 1, 3]) @ ROTATION.T


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (lambda a: linalg.eigh(a + a.T).eigenvalues.square().sum(), np.eye(3)),
        (lambda a: projector(linalg.eigh(a + a.T).eigenvectors[:, :2]), TWICE),
        (lambda a: linalg.matrix_norm(a, "nuc"), np.eye(3, 2)),
        (lambda a: sg.matmul(*linalg.svd(a)[::2]), ROTATION),
        (lambda a: projector(linalg.svd(a).U[:, :1]), np.outer(drawn(4), drawn(3))),
        (lambda a: projector(linalg.svd(a).U[:, 2:]), drawn(4, 2)),
        (lambda a: projector(linalg.svd(a).Vh[2:].T), drawn(2, 4)),
        (lambda a: projector(linalg.qr(a, "complete").Q[:, 2:]), drawn(4, 2)),
        (lambda a: linalg.qr(a, "complete").R.square(), drawn(4, 2)),
        (lambda a: linalg.pinv(a @ a[:3].T), drawn(4, 2)),
        (linalg.pinv, np.eye(2, 3)),
    ],
)
def test_derivatives_are_exact_where_the_choice_of_vectors_does_not_matter(function, a, device):
    check_gradients(function, [a], device)
    x, tangent = (sg.tensor(y, device=device) for y in (a, drawn(*a.shape) + 1))
    forward = sg.jvp(lambda x: weighted(function(x)), (x,), (tangent,))[1]
    close(forward, (evaluate(function, [x])[1] * tangent.numpy()).sum())


def test_repeated_vectors_are_taken_not_to_turn():
    with pytest.warns(sg.ShapegradWarning, match="eigh: the loss depends on the vectors"):
        gradient = sg.grad(lambda a: weighted(linalg.eigh(a).eigenvectors))(sg.eye(3))
    close(gradient, np.zeros((3, 3)))
    with pytest.raises(sg.LinAlgError, match="the derivative of qr: the matrix is singular"):
        sg.grad(lambda a: linalg.qr(a).Q.sum())(sg.zeros((3, 2)))


def test_a_function_of_a_parameter_alone_can_join_a_tape_later():
    w = nn.Parameter(sg.tensor(positive_definite(3)))
    for source in [
        *OPTIONS,
        *OF_SQUARES,
        "cholesky(a)",
        "matrix_exp(a)",
        "lstsq(a, a)",
        "cross(a, a)",
    ]:
        results = [as_tuple(eval(source, {**names_of(linalg), "a": a})) for a in (w, w.trace())]
        early, late = (
            sum(x.trace().square().sum() for x in xs if x.dtype is sg.f64) for xs in results
        )
        close(early.backward()[w], late.backward()[w].numpy())


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("det(ones((2, 3)))", sg.ShapeError, "det: needs a square matrix"),
        ("cholesky(ones((2,)), upper=True)", sg.ShapeError, "cholesky: needs a matrix"),
        ("solve(ones((4, 3, 3)), ones((4, 3)))", sg.ShapeError, "pass b.unsqueeze(-1)"),
        (
            "solve(ones((4, 3, 3)), ones((2, 3, 1)))",
            sg.ShapeError,
            "solve: shapes do not broadcast",
        ),
        ("lstsq(a, ones(()))", sg.ShapeError, "lstsq: b must be a vector or a matrix"),
        ("solve(a, a.astype(sg.f64))", sg.DTypeError, "solve: dtypes differ"),
        ("svd(a.astype(sg.i64))", sg.DTypeError, "svd: needs a Float tensor"),
        ("solve_triangular(a, a, True)", ValueError, "pass lower= by keyword"),
        ("solve_triangular(a, a, lower=True, upper=True)", ValueError, "pass only one"),
        ("qr(a, 'raw')", ValueError, "qr: mode must be"),
        ("eigh(a, 'lower')", ValueError, "eigh: UPLO must be"),
        ("pinv(a, -0.1)", ValueError, "pinv: rcond must be at least 0"),
        ("matrix_norm(a, 3)", ValueError, "matrix_norm: ord must be"),
        ("matrix_norm(a[:0], -2)", sg.ShapeError, "matrix_norm: axis 0 is empty"),
        ("cross(a, a)", sg.ShapeError, "cross: needs vectors of size 3"),
        ("inv(a.broadcast_to((2**50, 2, 2)))", MemoryError, "does not fit in memory"),
    ],
)
def test_bad_arguments(source, error, message):
    with pytest.raises(error, match=re.escape(message)):
        eval(source, {**names_of(linalg), "sg": sg, "ones": sg.ones, "a": sg.eye(2)})


def test_numpys_threads_are_held_back_only_during_a_call():
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    (numpys, *_) = [x for x in blas.lib_controllers if "scipy.libs" not in x.filepath] or [None]
    if numpys is None:
        pytest.skip("this NumPy's BLAS has no threads that can be set")
    with blas.limit(limits=2):
        assert CPU.run(lapack_kernel("threads")(lambda xp: numpys.num_threads)) == 1
        with pytest.raises(sg.LinAlgError):
            linalg.svd(sg.full((2, 2), math.nan))
        assert numpys.num_threads == 2


def _rebuilt(a):
    u, s, vh = linalg.svd(a)
    return (u * s) @ vh


def _root(a):
    values, vectors = linalg.eigh(a)
    return (vectors * values.sqrt()) @ vectors.T


@pytest.mark.parametrize("f", [_rebuilt, _root, lambda a: linalg.eigh(a)[1][:, 0]])
def test_a_gradient_that_may_lack_a_part_warns(f):
    gradient = sg.grad(lambda a: f(a).sum())
    distinct, repeated = sg.diag(sg.tensor([1.0, 2, 3])), sg.diag(sg.tensor([1.0, 1, 3]))
    gradient(distinct)
    for run, given in [
        (gradient, repeated),
        (sg.compile(gradient), repeated),
        (sg.vmap(gradient), sg.stack([distinct, repeated])),
    ]:
        with pytest.warns(sg.ShapegradWarning, match="vectors of a repeated value"):
            run(given)
