import shapegrad as sg

from ._adapting import UpTo, along, cast, every_axis_if_empty, first


def _reduction(f):
    def adapter(x, axis=None, keepdims=False, dtype=None):
        return f(cast(x, dtype), every_axis_if_empty(axis), keepdims)

    return adapter


def _with_dtype(f):
    return lambda x, axis, dtype=None: f(cast(x, dtype), axis)


def _spread(f):
    def adapter(x, axis=None, unbiased=True, keepdims=False, correction=None):
        if isinstance(axis, bool):
            axis, unbiased = None, axis
        return f(x, axis, keepdims, ddof=int(unbiased) if correction is None else correction)

    return adapter


def _spread_and_mean(f):
    return _spread(lambda x, *axes, ddof: (f(x, *axes, ddof=ddof), x.mean(*axes)))


def _vector_norm(x, ord=2, axis=None, keepdims=False):
    return x.norm(every_axis_if_empty(axis), keepdims, ord=2 if ord in (None, "fro") else ord)


def _sort(f):
    return lambda x, axis=-1, descending=False, stable=True: f(x, axis, descending)


def _lower_median(x, axis=None, keepdims=False):
    """Of two middle values PyTorch takes the lower, and we their mean."""
    if x.size // max(x.sum(axis).size, 1) % 2:
        return x.median(axis, keepdims)
    return x.quantile(0.5, axis, keepdims, method="lower")


def _cummin(x, axis):
    _, indices = (-x if issubclass(x.dtype, sg.Float) else ~x).cummax(axis)
    return x.gather(axis, indices), indices


def _kthvalue(x, k, axis=-1, keepdims=False):
    return [part[along(axis, slice(k - 1, k) if keepdims else k - 1)] for part in x.sort(axis)]


def _trapezoids(y, x=None, dx=1.0, axis=-1):
    if x is not None:
        dx = x.diff() if x.ndim == 1 else sg.moveaxis(x.diff(axis=axis), axis, -1)
    y = sg.moveaxis(y, axis, -1)
    return (y[..., 1:] + y[..., :-1]) * dx / 2


def _renorm(x, p, axis, most):
    norms = x.norm(tuple(i for i in range(x.ndim) if i != axis % x.ndim), True, ord=p)
    return x * sg.where(norms > most, most / (norms + 1e-7), 1)


DIRECT = {
    "sum": _reduction(sg.sum),
    "mean": _reduction(sg.mean),
    "prod": _reduction(sg.prod),
    "nansum": _reduction(sg.nansum),
    "nanmean": _reduction(sg.nanmean),
    "amax": _reduction(sg.max),
    "amin": _reduction(sg.min),
    "logsumexp": _reduction(sg.logsumexp),
    "count_nonzero": _reduction(sg.count_nonzero),
    "max.reduction_no_dim": sg.max,
    "min.reduction_no_dim": sg.min,
    "all": sg.all,
    "any": sg.any,
    "argmax": sg.argmax,
    "argmin": sg.argmin,
    "var": _spread(sg.var),
    "var.unbiased": _spread(sg.var),
    "std": _spread(sg.std),
    "std.unbiased": _spread(sg.std),
    "norm": _vector_norm,
    "norm.fro": _vector_norm,
    "norm.inf": _vector_norm,
    "linalg.vector_norm": _vector_norm,
    "softmax": sg.softmax,
    "softmax.with_dtype": _with_dtype(sg.softmax),
    "log_softmax": sg.log_softmax,
    "log_softmax.with_dtype": _with_dtype(sg.log_softmax),
    "cumsum": _with_dtype(sg.cumsum),
    "cumprod": _with_dtype(sg.cumprod),
    "cummax": sg.cummax,
    "logcumsumexp": sg.logcumsumexp,
    "median": UpTo(first, _lower_median),
    "diff": sg.diff,
    "quantile": lambda x, q, interpolation="linear", **axes: x.quantile(
        q, method=interpolation, **axes
    ),
    "sort": _sort(sg.sort),
    "argsort": _sort(sg.argsort),
    "msort": lambda x: x.sort(0)[0],
    "topk": lambda x, k, axis=-1, largest=True, sorted=True: x.topk(k, axis, largest),
}

COMPOSED = {
    "max.reduction_with_dim": lambda x, *axes: (x.max(*axes), x.argmax(*axes)),
    "min.reduction_with_dim": lambda x, *axes: (x.min(*axes), x.argmin(*axes)),
    "aminmax": lambda x, **axes: (x.min(**axes), x.max(**axes)),
    "var_mean": _spread_and_mean(sg.var),
    "var_mean.unbiased": _spread_and_mean(sg.var),
    "std_mean": _spread_and_mean(sg.std),
    "std_mean.unbiased": _spread_and_mean(sg.std),
    "nn.functional.softmin": lambda x, axis: (-x).softmax(axis),
    "nn.functional.softmin.with_dtype": lambda x, axis, dtype: (-x).astype(dtype).softmax(axis),
    "cummin": _cummin,
    "kthvalue": _kthvalue,
    "dist": lambda a, b, p: (a - b).norm(ord=p),
    "renorm": _renorm,
    "trapz": lambda *args, **options: _trapezoids(*args, **options).sum(-1),
    "trapezoid": lambda *args, **options: _trapezoids(*args, **options).sum(-1),
    "cumulative_trapezoid": lambda *args, axis=-1, **step: sg.moveaxis(
        _trapezoids(*args, axis=axis, **step).cumsum(-1), -1, axis
    ),
}
