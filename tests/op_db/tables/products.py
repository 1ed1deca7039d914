import functools
import operator

import shapegrad as sg


def _added_to(product):
    def adapter(x, a, b, beta=1, alpha=1):
        return (x * beta if beta else 0) + product(a, b) * alpha

    return adapter


def _kron(a, b):
    return sg.einsum("ij,kl->ikjl", a, b).reshape((a.shape[0] * b.shape[0], -1))


def _bilinear(a, b, weight, bias=0):
    return sg.einsum("...i,oij,...j->...o", a, weight, b) + bias


DIRECT = {
    **dict.fromkeys(["matmul", "mm", "bmm", "bmm.triton_optimized", "mv", "dot"], sg.matmul),
    "__rmatmul__": lambda a, b: b @ a,
    "outer": sg.outer,
    "einsum": lambda operands, subscripts: sg.einsum(subscripts, *operands),
    "tensordot": lambda a, b, dims: sg.tensordot(a, b, dims),
    "nn.functional.linear": sg.nn.linear,
}

COMPOSED = {
    **dict.fromkeys(["addmm", "addmm.decomposed", "addmv", "baddbmm"], _added_to(sg.matmul)),
    "addbmm": _added_to(lambda a, b: (a @ b).sum(0)),
    "addr": _added_to(sg.outer),
    "vdot": lambda a, b: a.conj() @ b,
    "linalg.vecdot": lambda a, b, axis=-1: (a.conj() * b).sum(axis).astype(a.dtype),
    "inner": lambda a, b: sg.tensordot(a, b, ((-1,), (-1,))) if a.ndim and b.ndim else a * b,
    "kron": _kron,
    "linalg.multi_dot": lambda matrices: functools.reduce(operator.matmul, matrices),
    "nn.functional.bilinear": _bilinear,
}
