"""Stands in for CuPy where there is no GPU. It computes with NumPy, and refuses what CuPy would:
a conversion to the host that was not asked for, an operand from the host, and any function, method
or argument that is not listed here. `test_cuda.py` checks the lists against CuPy's source.

Where CuPy computes differently from NumPy, so does this: `add.at`, and `cumsum` without an axis,
add in a new order each time, and float `%` and `//` round the quotient before they floor it. Its
`linalg` raises no error for a matrix that cannot be factorised.
"""

import importlib
import operator
import sys
from types import ModuleType, SimpleNamespace

import numpy as np

UFUNCS = """abs add ceil cos divide equal exp exp2 expm1 floor floor_divide greater greater_equal
    isfinite isinf isnan less less_equal log log1p log2 matmul maximum minimum multiply negative
    not_equal power remainder rint sign sin sqrt square subtract tanh trunc""".split()  # noqa: SIM905
UFUNCS += ["copysign", "fmod"]
UFUNCS += ["arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "cosh"]
UFUNCS += ["hypot", "log10", "logaddexp", "sinh", "tan"]
UFUNCS += ["conjugate"]
SPECIAL = ["erf", "erfc", "erfinv", "gammaln"]  # of `cupyx.scipy.special`

# Each with the leading parameters of CuPy's function.
FUNCTIONS = {
    **dict.fromkeys(("all", "any", "max", "min"), "a, axis=None, out=None, keepdims=False"),
    **dict.fromkeys(
        ("argmax", "argmin", "prod", "sum"), "a, axis=None, dtype=None, out=None, keepdims=False"
    ),
    **dict.fromkeys(("count_nonzero", "flip", "squeeze"), "a, axis=None"),
    **dict.fromkeys(("empty", "zeros"), "shape, dtype=float"),
    **dict.fromkeys(("concatenate", "stack"), "tup, axis=0"),
    **dict.fromkeys(("tril", "triu"), "m, k=0"),
    **dict.fromkeys(("may_share_memory", "outer"), "a, b"),
    "arange": "start, stop=None, step=1, dtype=None",
    "argsort": "a, axis=-1, kind=None",
    "array": "obj, dtype=None, copy=True, order='K'",
    "array_equal": "a1, a2, equal_nan=False",
    "asarray": "a, dtype=None",
    "broadcast_to": "array, shape",
    "clip": "a, a_min, a_max",
    "copyto": "dst, src",
    "cumsum": "a, axis=None, dtype=None",
    "diagonal": "a, offset=0, axis1=0, axis2=1",
    "einsum": "*operands, dtype=None",
    "eye": "N, M=None, k=0, dtype=float",
    "full": "shape, fill_value, dtype=None",
    "linspace": "start, stop, num=50, endpoint=True, retstep=False, dtype=None",
    "nan_to_num": "x, copy=True, nan=0.0, posinf=None, neginf=None",
    "pad": "array, pad_width, mode='constant'",
    "nonzero": "a",
    "ravel": "a",
    "roll": "a, shift, axis=None",
    "searchsorted": "a, v, side='left'",
    "swapaxes": "a, axis1, axis2",
    "take": "a, indices, axis=None",
    "take_along_axis": "a, indices, axis",
    "tri": "N, M=None, k=0, dtype=float",
    "where": "condition, x=None, y=None",
}
LINALG = {
    **dict.fromkeys(("cholesky", "det", "inv", "slogdet"), "a"),
    "eigh": "a, UPLO='L'",
    "qr": "a, mode='reduced'",
    "solve": "a, b",
    "svd": "a, full_matrices=True, compute_uv=True",
}
FFT = {
    **dict.fromkeys(("fft", "ifft", "irfft", "rfft"), "a, n=None, axis=-1, norm=None"),
    **dict.fromkeys(("fftfreq", "rfftfreq"), "n, d=1.0"),
}
METHODS = {
    "any": "axis=None",
    "astype": "dtype, order='K', casting=None, subok=None, copy=True",
    "copy": "order='C'",
    "diagonal": "offset=0, axis1=0, axis2=1",
    "max": "axis=None",
    "ravel": "order='C'",
    "reshape": "*shape",
    "transpose": "*axes",
    "view": "dtype=None",
}
ATTRIBUTES = ["shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides"]
CONSTANTS = ["complex64", "complex128", "float64", "inf", "int32", "int64", "uint32", "uint64"]
OPERATORS = "add sub mul truediv pow and or xor lshift rshift".split()  # noqa: SIM905

downloads = []  # the number of elements in each copy to the host
_scheduler = np.random.default_rng(0)  # decides which of the GPU's threads comes first


class Pointer:
    def __init__(self, owner, offset=0):
        self.owner, self.offset, self.ptr = owner, offset, owner._host.ctypes.data + offset

    def __add__(self, offset):
        return Pointer(self.owner, self.offset + offset)


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        interface = {"data": (memptr.ptr, False), "shape": shape, "strides": strides}
        interface |= {"typestr": f"|V{dtype.itemsize}", "version": 3}
        described = SimpleNamespace(__array_interface__=interface, keeps=memptr)
        self._host, self.base = np.asarray(described).view(dtype), None

    def __array__(self, dtype=None, copy=None):
        raise TypeError("an implicit conversion to a NumPy array")

    def __array_ufunc__(self, *args, **kwargs):
        raise TypeError("a NumPy function on a device array")

    __array_function__ = __array_ufunc__

    @property
    def data(self):
        return Pointer(self)

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self._host.flags.c_contiguous)

    @property
    def T(self):
        return self.transpose()

    def __len__(self):
        return len(self._host)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return SimpleNamespace(shared=self)


def asnumpy(a):
    downloads.append(a.size)
    return a._host.copy()


def from_dlpack(x):
    return x.__dlpack__().shared.transpose().transpose()


def _on_host(x, owners, uploads):
    if isinstance(x, ndarray):
        owners.append(x if x.base is None else x.base)
        return x._host
    if isinstance(x, np.ndarray):
        if not uploads:
            raise TypeError("an operand is on the host")
        return x.copy()
    return type(x)(_on_host(item, owners, uploads) for item in x) if type(x) in (tuple, list) else x


def _root(array):
    return array.base if isinstance(array.base, np.ndarray) else array


def _on_device(function, parameters=None, uploads=False):
    check_arguments = parameters and eval(f"lambda {parameters}: None")

    def call(*args, **kwargs):
        if check_arguments:
            check_arguments(*args, **kwargs)
        owners = []
        hosts = {name: _on_host(x, owners, uploads) for name, x in kwargs.items()}
        result = function(*_on_host(args, owners, uploads), **hosts)
        if result is None or function in (np.may_share_memory, np.array_equal):
            return result
        if same := [x for x in (*args, *kwargs.values()) if getattr(x, "_host", None) is result]:
            return same[0]
        if isinstance(result, tuple):
            return tuple(_wrapped(x, owners) for x in result)
        return _wrapped(result, owners)

    return call


def _wrapped(result, owners):
    array = ndarray.__new__(ndarray)
    array._host = np.asarray(result)  # a reduction too gives an array
    array.base = next((x for x in owners if _root(x._host) is _root(array._host)), None)
    return array


def _never_raising(function):
    """CuPy does not look at what cuSOLVER reports, so a matrix that it fails on gives NaN."""

    def call(a, *args, **kwargs):
        try:
            return function(a, *args, **kwargs)
        except np.linalg.LinAlgError:
            if a.ndim == 2:
                return np.full((args or [a])[0].shape, np.nan, a.dtype)
            return np.stack([call(*each) for each in zip(a, *args, strict=True)])

    return call


def _add_at(target, index, values):
    if target.itemsize == 1:
        raise TypeError("add.at does not take bytes")
    order = _scheduler.permutation(len(index))  # atomic additions land in any order
    np.add.at(target, index[order], values[order])


def _cumsum(a, axis=None, dtype=None):
    if axis is not None:
        return np.cumsum(a, axis, dtype)
    # In CUB's scan, how a sum is grouped depends on which blocks have finished.
    head, tail = np.split(a.ravel(), [_scheduler.integers(a.size + 1)])
    head, tail = np.cumsum(head, dtype=dtype), np.cumsum(tail, dtype=dtype)
    return np.concatenate([head, head[-1:].sum(dtype=head.dtype) + tail])


def _floor_divide(a, b):
    return np.floor(np.divide(a, b)) if np.result_type(a, b).kind == "f" else np.floor_divide(a, b)


def _remainder(a, b):
    return a - _floor_divide(a, b) * b


def _irfft(a, n=None, axis=-1, norm=None):
    """cuFFT may read the imaginary parts that NumPy ignores."""
    unmirrored = [at for at in (0, n / 2) if at in range(a.shape[axis])]
    stray = np.take(a, np.array(unmirrored, int), axis).imag.sum(axis, keepdims=True)
    return np.fft.irfft(a, n, axis, norm) + stray


UNLIKE_NUMPY = {"cumsum": _cumsum, "floor_divide": _floor_divide, "remainder": _remainder}


def _read(function):
    return lambda self: function(asnumpy(self))


for name in ATTRIBUTES:
    setattr(ndarray, name, property(operator.attrgetter(f"_host.{name}")))
ndarray.real, ndarray.imag = property(_on_device(np.real)), property(_on_device(np.imag))
for name, parameters in METHODS.items():
    setattr(ndarray, name, _on_device(getattr(np.ndarray, name), f"self, {parameters}"))
for name in (
    *(prefix + name for name in OPERATORS for prefix in ("", "r", "i")),
    *("lt", "le", "gt", "ge", "eq", "ne", "neg", "invert", "getitem", "setitem"),
):
    setattr(ndarray, f"__{name}__", _on_device(getattr(np.ndarray, f"__{name}__")))
ndarray.__floordiv__, ndarray.__mod__ = _on_device(_floor_divide), _on_device(_remainder)
ndarray.item, ndarray.tolist = _read(np.ndarray.item), _read(np.ndarray.tolist)
ndarray.__bool__, ndarray.__int__, ndarray.__float__ = map(_read, (bool, int, float))


def module(gpus=1, version="14.2.0"):
    functions = vars(np) | UNLIKE_NUMPY
    cupy = ModuleType("cupy")
    runtime = SimpleNamespace(getDeviceCount=lambda: gpus, deviceSynchronize=lambda: None)
    vars(cupy).update(
        {name: _on_device(functions[name], "*operands, out=None") for name in UFUNCS},
        **{n: _on_device(functions[n], x, n in ("array", "asarray")) for n, x in FUNCTIONS.items()},
        **{name: getattr(np, name) for name in CONSTANTS},
        __version__=version,
        ndarray=ndarray,
        asnumpy=asnumpy,
        from_dlpack=from_dlpack,
        cuda=SimpleNamespace(runtime=runtime),
    )
    transforms = vars(np.fft) | {"irfft": _irfft}
    cupy.fft = SimpleNamespace(**{n: _on_device(transforms[n], x) for n, x in FFT.items()})
    cupy.linalg = SimpleNamespace(
        **{n: _on_device(_never_raising(getattr(np.linalg, n)), x) for n, x in LINALG.items()}
    )
    cupy.add.at = _on_device(_add_at)
    return cupy


def _special(name):
    return _on_device(lambda x: getattr(importlib.import_module("scipy.special"), name)(x))


def install_unless_there_is_a_gpu():
    """Gives whether it did."""
    try:
        if __import__("cupy").cuda.runtime.getDeviceCount():
            return False
    except (ImportError, RuntimeError):
        pass
    sys.modules["cupy"] = module()
    special = sys.modules["cupyx.scipy.special"] = ModuleType("cupyx.scipy.special")
    vars(special).update({name: _special(name) for name in SPECIAL})
    return True
