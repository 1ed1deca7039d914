import functools
import math
import operator

import shapegrad as sg
from shapegrad import linalg

from ._adapting import UpTo, adjoint, first


def _svd_invariant(u, s, vh):
    """A pair of singular vectors may change sign, and those beyond `s` need only be orthonormal."""
    k = s.shape[-1]
    parts = u[..., :k].abs(), s, vh[..., :k, :].abs()
    return (
        *parts,
        u[..., :k] @ vh[..., :k, :],
        u.detach() @ adjoint(u.detach()),
        adjoint(vh.detach()) @ vh.detach(),
    )


def _eigh_invariant(values, vectors):
    """An eigenvector may change sign, which its outer product with itself does not show."""
    return values, vectors[..., :, None, :] * vectors[..., None, :, :].conj()


def _old_svd(a, some=True):
    u, s, vh = linalg.svd(a, full_matrices=not some)
    return u, s, adjoint(vh)


def _singular_values(a):
    return linalg.svd(a, compute_uv=False)


def _norm(x, ord=None, axis=None, keepdims=False):
    axes = range(x.ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    if ord is None or len(axes) == 1:
        return x.norm(axis, keepdims, ord=2 if ord is None else ord)
    return _matrix_norm(x, ord, tuple(axes), keepdims)


def _matrix_norm(x, ord, axes=(-2, -1), keepdims=False):
    norms = linalg.matrix_norm(sg.moveaxis(x, axes, (-2, -1)), ord=ord, keepdims=keepdims)
    return sg.moveaxis(norms, (-2, -1), axes) if keepdims else norms


def _solve(a, b):
    """PyTorch also takes a batch of vectors, where we follow NumPy and need columns."""
    are_vectors = b.ndim > 1 and b.shape == a.shape[:-1]
    return linalg.solve(a, b[..., None])[..., 0] if are_vectors else linalg.solve(a, b)


def _solve_triangular(a, b, upper, left, unitriangular):
    options = {"upper": upper, "unit_diagonal": unitriangular}
    if left:
        return linalg.solve_triangular(a, b, **options)
    return linalg.solve_triangular(a, b.transpose(-2, -1), "T", **options).transpose(-2, -1)


def _cholesky_solve(b, factor, upper=False):
    lower = adjoint(factor) if upper else factor
    return linalg.solve(lower @ adjoint(lower), b)


def _identity_like(a):
    return sg.eye(a.shape[-1], dtype=a.dtype).broadcast_to(a.shape)


def _matrix_power(a, n):
    return functools.reduce(
        operator.matmul, [a if n > 0 else linalg.inv(a)] * abs(n) if n else [], _identity_like(a)
    )


def _logdet(a):
    sign, magnitude = linalg.slogdet(a)
    return sign.log() + magnitude


def _cond(a):
    s = _singular_values(a)
    return s[..., 0] / s[..., -1]


def _tensorinv(a, ind):
    inverse = linalg.inv(a.reshape((math.prod(a.shape[:ind]), -1)))
    return inverse.reshape(a.shape[ind:] + a.shape[:ind])


DIRECT = {
    "linalg.solve": _solve,
    "linalg.solve_ex": UpTo(first, _solve),
    "linalg.solve_triangular": _solve_triangular,
    "triangular_solve": UpTo(first, lambda b, a: linalg.solve_triangular(a, b, upper=True)),
    "linalg.inv": linalg.inv,
    "linalg.inv_ex": UpTo(first, linalg.inv),
    "linalg.pinv": lambda a, rtol: linalg.pinv(a, rtol=None if rtol is None else float(rtol)),
    "linalg.pinv.singular": lambda a, b: linalg.pinv(a @ b.transpose(-2, -1)),
    "pinverse": linalg.pinv,
    "linalg.det": linalg.det,
    "linalg.slogdet": linalg.slogdet,
    "cholesky": linalg.cholesky,
    "linalg.cholesky": linalg.cholesky,
    "linalg.cholesky_ex": UpTo(first, linalg.cholesky),
    "qr": linalg.qr,
    "linalg.qr": linalg.qr,
    "linalg.svd": UpTo(_svd_invariant, linalg.svd),
    "svd": UpTo(lambda u, s, v: _svd_invariant(u, s, adjoint(v)), _old_svd),
    "linalg.svdvals": _singular_values,
    "linalg.eigh": UpTo(_eigh_invariant, linalg.eigh),
    "linalg.eigvalsh": lambda a, **options: linalg.eigh(a, **options)[0],
    "linalg.lstsq": UpTo(first, lambda a, b, driver=None: linalg.lstsq(a, b)),
    "linalg.lstsq.grad_oriented": UpTo(first, lambda a, b, driver=None: linalg.lstsq(a, b)),
    "trace": linalg.trace,
    "cross": linalg.cross,
    "linalg.cross": linalg.cross,
    "matrix_exp": linalg.matrix_exp,
    "linalg.matrix_norm": _matrix_norm,
    "norm.nuc": _matrix_norm,
    "linalg.norm": _norm,
    "linalg.norm.subgradients_at_zero": _norm,
}

COMPOSED = {
    "cholesky_solve": _cholesky_solve,
    "cholesky_inverse": lambda factor, upper=False: _cholesky_solve(
        _identity_like(factor), factor, upper
    ),
    "logdet": _logdet,
    "linalg.matrix_power": _matrix_power,
    "linalg.cond": _cond,
    "linalg.tensorinv": _tensorinv,
}
