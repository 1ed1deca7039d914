"""Every row of the tables, exported and run in ONNX Runtime."""

import dataclasses
import functools
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from cases import CASES, LAYER_CASES
from exported import exported
from harness import LayerCase, is_float, tensors, upstream, with_gradients

import shapegrad as sg
from shapegrad import nn
from shapegrad._onnx.forms.missing import MISSING
from shapegrad._onnx.forms.table import COMPLEX_FORMS, FORMS

FACTORISATIONS = "linalg.qr", "linalg.eigh", "linalg.svd", "linalg.pinv", "linalg.lstsq", "'nuc'"


def has_form(case):
    drops = ("dropout(" in case.source or "dropout=" in case.source) and (
        "rng=" in case.source or "1.0" in case.source
    )
    return not drops and not any(name in case.source for name in FACTORISATIONS)


ROWS = [case for case in CASES + LAYER_CASES if has_form(case)]
every_row = pytest.mark.parametrize("case", ROWS, ids=repr)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


def function_of(case, dtype=sg.f32):
    if not isinstance(case, LayerCase):
        return case
    layer = case.made(dtype)
    case.applied(
        layer, *tensors(case.arrays(), dtype)
    )  # so that running statistics are not 0 and 1
    return functools.partial(case.applied, layer.eval())


def takes(f, inputs):
    try:
        f(*inputs)
    except (sg.ShapegradError, ValueError, IndexError, ZeroDivisionError):
        return False
    return True


@every_row
def test_a_row_agrees(case, folder):
    f, inputs = function_of(case), tensors(case.arrays(), sg.f32)
    exported(folder, f, *inputs).agrees(f, *inputs)


@pytest.mark.parametrize("case", [x for x in CASES + LAYER_CASES if not has_form(x)], ids=repr)
def test_a_row_without_a_form_is_refused(case, folder):
    with pytest.raises(sg.ExportError, match=r"export_onnx: \w+ has no ONNX form, at <string>:1: "):
        exported(folder, case, *tensors(case.arrays(), sg.f32))


def resized(case, changes):
    """Inputs in which each axis of one size has another."""
    rng = np.random.default_rng(0)
    shapes = (tuple(changes.get(size, size) for size in x.shape) for x in case.inputs)
    pairs = zip(case.inputs, shapes, strict=True)
    arrays = [np.asarray(dataclasses.replace(x, shape=shape).draw(rng)) for x, shape in pairs]
    return tensors(arrays, sg.f32)


def other_sizes(case, f):
    """The sizes that the row takes longer, and every change of those that it takes."""
    sizes = sorted({size for x in case.inputs for size in x.shape if size > 1})
    pairs = [(n, m) for n in sizes for m in (1, n - 1, n + 1, n + 2, 2 * n + 3)]
    pairs = [(n, m) for n, m in dict.fromkeys(pairs) if takes(f, resized(case, {n: m}))]
    free = {n for n, m in pairs if m > n}
    return free, [{n: m} for n, m in pairs if n in free]


def dynamic_axes(case, free):
    return [{at: f"n{n}" for at, n in enumerate(x.shape) if n in free} for x in case.inputs]


# These loop over an axis in Python, or give a number of axes or of results that a size decides.
NEED_FIXED_SIZES = {
    "a.unique(return_inverse=True, axis=0, size=6)[1]": {2},
    "sg.stack([row for row in a], axis=1)": {3},
    "nn.ctc_loss(a.log_softmax(-1), b + 1, [4, 3], [2, 1])": {4},
    "nn.ctc_loss(a.log_softmax(-1), b, (3, 1, 2), (2, 2, 0), 2, 'none', True)": {3},
    "sg.unstack(a, -2)[1]": {3},
    "sg.stack(a.unstack()[::-1])": {3},
    "sg.squeeze(a)": {3},
    # With a stream of its own, the mask is a constant.
    **{f"nn.dropout{rank}d(a, 0.4, rng=sg.Rng(0))": {2, 3, 4, 6} for rank in (1, 2, 3)},
}


@every_row
def test_a_row_agrees_at_other_sizes(case, folder):
    f, inputs = function_of(case), tensors(case.arrays(), sg.f32)
    free, changes = other_sizes(case, f)
    if fixed := free & NEED_FIXED_SIZES.get(case.source, set()):
        with pytest.raises(sg.ExportError, match=r"out of `dynamic`|dropout"):
            exported(folder, f, *inputs, dynamic=dynamic_axes(case, free))
    model = exported(folder, f, *inputs, dynamic=dynamic_axes(case, free - fixed))
    for change in [{}, *changes]:
        if fixed.isdisjoint(change):
            model.agrees(f, *resized(case, change))


@pytest.mark.slow
@every_row
def test_a_row_agrees_in_f64(case, folder):
    f, inputs = function_of(case, sg.f64), tensors(case.arrays())
    exported(folder, f, *inputs).agrees(f, *inputs, tolerance=1e-11)


@pytest.mark.slow
@every_row
def test_the_gradients_of_a_row_agree(case, folder):
    f, inputs = function_of(case), tensors(case.arrays(), sg.f32)
    out = f(*inputs)
    if is_float(out) and any(map(is_float, inputs)):
        f = with_gradients(f)
        inputs.insert(0, sg.tensor(upstream(out.shape), dtype=out.dtype, device=out.device))
    exported(folder, f, *inputs).agrees(f, *inputs)


def on_complex(case, *inputs):
    out = case(*(sg.complex(x, x.sin()) if is_float(x) else x for x in inputs))
    return (out.real, out.imag) if issubclass(out.dtype, sg.Complex) else out


@pytest.mark.slow
@pytest.mark.parametrize("case", [x for x in CASES if has_form(x)], ids=repr)
def test_a_row_agrees_in_each_dtype_that_it_takes(case, folder):
    given = tensors(case.arrays(), sg.f32)
    whole = [np.clip(np.round(2 * x), -3, 3) if x.dtype.kind == "f" else x for x in case.arrays()]
    variants = [(case, given), (functools.partial(on_complex, case), given)]
    variants += [(case, tensors(whole, dtype)) for dtype in (sg.i64, sg.i32, sg.bool_, sg.f16)]
    variants += [(case, tensors([np.abs(x) for x in whole], sg.u8))]
    for dtype in (sg.i32, sg.u8):
        variants += [(case, [x.astype(dtype) if x.dtype is sg.i64 else x for x in given])]
    for f, inputs in variants:
        if takes(f, inputs):
            exported(folder, f, *inputs).agrees(f, *inputs)


# In these, the runtime's own operators decide which results are inf and which are NaN.
SPREAD_OTHERWISE = (
    *("sg.fft.", "sg.complex", "nn.batch_norm(a, b", "nn.attention", "nn.bce_with_logits"),
    *("nn.grid_sample", "nn.conv_transpose", "'bilinear'", "LSTM(", "GRU(", "RNN("),
)
SPECIAL = [[np.nan], [np.inf], [-np.inf], [np.nan, np.inf, -np.inf, 0, 1, -1], [0, 1, -1, 2, 0.5]]


@pytest.mark.slow
@every_row
def test_a_row_agrees_on_nan_infinities_and_ties(case, folder):
    f, rng = function_of(case), np.random.default_rng(0)
    model = exported(folder, f, *tensors(case.arrays(), sg.f32))
    model.agrees(f, *tensors(case.arrays(), sg.f32))
    chosen = SPECIAL[-1:] if any(x in repr(case) for x in SPREAD_OTHERWISE) else SPECIAL
    if re.search("(max|min)_?pool", repr(case), re.I):  # a window with both inf and NaN gives inf
        chosen = [values for values in chosen if values is not SPECIAL[3]]
    for values in chosen:
        arrays = [
            np.where(rng.random(x.shape) < 0.2, rng.choice(values, x.shape), x)
            if x.dtype.kind == "f"
            else x
            for x in case.arrays()
        ]
        if takes(f, inputs := tensors(arrays, sg.f32)):
            model.agrees(f, *inputs)


# Kernels that an export never meets, or meets only to skip them.
NEVER_EXPORTED = {
    *("same", "python"),  # no data moves; a callback of `compile`
    *("assign", "cache_append"),  # a write to state is refused before it is made
    *("add_rows", "coalesce_rows", "spread_rows", "take_rows"),  # exported gradients are dense
    *("check_domain", "check_labels"),  # they have no outputs
}


# It runs in a process of its own, where no other test has made a primitive.
LIST_PRIMITIVES = """
import gc, importlib, json, pkgutil
import shapegrad as sg
from shapegrad._core.primitive import Primitive
from shapegrad._onnx.forms.table import key_of

for module in pkgutil.walk_packages(sg.__path__, "shapegrad."):
    if not module.name.startswith(("shapegrad.mypy", "shapegrad._check", "shapegrad.__")):
        importlib.import_module(module.name)
sg.distributions.Beta(1, 1).sample(), sg.distributions.Gamma(1, 1).sample()  # made on first use
found = [x for x in gc.get_objects() if issubclass(type(x), Primitive)]
found = [x for x in found if x.infer.__name__ != "no_outputs"]  # such as an optimizer's step
print(json.dumps([[key_of(x), bool(x.decompose or x.only_checks)] for x in found]))
"""


def test_every_primitive_has_a_form_or_is_listed():
    found = json.loads(subprocess.check_output([sys.executable, "-c", LIST_PRIMITIVES]))
    needing_forms = {key for key, needs_none in found if not needs_none}
    assert needing_forms - {*FORMS, *COMPLEX_FORMS} - NEVER_EXPORTED == {*MISSING}
    assert {*MISSING} == {
        *("eigh", "svd", "qr", "pinv"),
        *("dropout", "beta", "gamma", "poisson", "truncated_normal"),
    }
    assert {*FORMS, *COMPLEX_FORMS, *NEVER_EXPORTED} <= {key for key, _ in found}


EXTREMES = [np.nan, np.inf, -np.inf, 0, 1, -1, 2.5, -2.5, 1e-20, -1e-7, 0.3, -7.25, 30, -30, 1e20]
UNARY = """abs sign floor ceil round trunc sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p
    asin acos atan sinh cosh asinh acosh atanh tanh erf erfc erfinv lgamma digamma logit relu relu6
    sigmoid silu gelu softplus mish elu selu leaky_relu log_sigmoid hardsigmoid hardswish isnan
    isinf isfinite nan_to_num"""
BINARY = "maximum minimum atan2 hypot logaddexp copysign xlogy"


@pytest.mark.parametrize(("dtype", "tolerance"), [(sg.f32, 2e-5), (sg.f64, 1e-11)])
def test_elementwise_functions_at_the_extremes(dtype, tolerance, folder):
    def f(x):
        a, b = x[:, None], x[None]
        unary = [getattr(sg, name)(x) for name in UNARY.split()]
        return *unary, *(getattr(sg, name)(a, b) for name in BINARY.split()), a % b, a // b, a**b

    x = sg.tensor(EXTREMES, dtype=dtype)
    exported(folder, f, x).agrees(f, x, tolerance=tolerance)


def test_small_results_keep_their_digits(folder):
    def f(x):
        return x.expm1(), x.log1p(), (1 / x).log().erfc(), (-(1 / x).log()).softplus()

    x = sg.tensor([1e-3, 1e-4, 1e-9, 1e-30])
    for actual, expected in zip(exported(folder, f, x)(x), f(x), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=1e-37)


def test_nan_is_the_extreme_and_sorts_last(folder):
    def f(x):
        pooled = nn.max_pool1d(x, 2), nn.adaptive_max_pool1d(x, 3), nn.min_pool2d(x[None], 2)
        picked = x.max(1), x.min(), x.argmax(1), x.argmin(1), x.sort(), x.topk(2), x.cummax()
        return pooled, picked, x.at[[0, 0]].max(x[::-1]), x[0].sort()[0].searchsorted(x)

    x = sg.tensor([[1, np.inf, np.nan, -2], [-np.inf, -np.inf, 3, 3]])
    exported(folder, f, x).agrees(f, x)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_nan_stays_in_a_recurrent_state(layer, folder):
    m, x = layer(2, 3), sg.randn((2, 4, 2)).at[0, 1, 0].set(np.nan)
    exported(folder, m, x).agrees(m, x)


def test_large_ints_keep_their_digits(folder):
    def f(a, b):
        arithmetic = a // b, a % b, a * b, a.maximum(b), a.minimum(b), a.abs(), a.sign(), a > b
        along = a.sum(), a.max(), a.min(), a.argmax(), a.cumsum(), a.sort()
        return arithmetic, along, a >> b.abs(), a << b.abs(), b**25, b ** b.abs(), a.clip(-5, 2**40)

    a = sg.tensor([2**60 + 1, -(2**60) - 3, 2**60 + 2, 2**31 + 5, -7, 2**32 - 1, 0])
    b = sg.tensor([3, 7, -3, 63, -2, 70, 5])
    exported(folder, f, a, b).agrees(f, a, b)


def test_bytes_wrap_around(folder):
    def f(a):
        return a + 200, a - 9, a * a, -a, a // 7, a << 3, a >> 2, ~a, a**3, a.sum(), a.sign()

    a = sg.tensor([0, 1, 100, 255], dtype=sg.u8)
    exported(folder, f, a).agrees(f, a)


@pytest.mark.parametrize("dtype", [sg.f16, sg.bf16])
def test_storage_dtypes(dtype, folder):
    table = nn.Buffer(sg.randn((5, 3)).astype(dtype))

    def f(x, ids):
        moved = x.astype(dtype).pad(1).T.broadcast_to((2, 5, 4))
        return table[ids].astype(sg.f32), moved.astype(sg.f32), x.astype(dtype).astype(sg.f32)

    inputs = sg.randn((2, 3)), sg.tensor([4, -1, 0])
    exported(folder, f, *inputs).agrees(f, *inputs, tolerance=0)


def test_a_query_that_sees_no_key_gives_zeros(folder):
    q, k, v = (sg.randn((2, 3, 4)) for _ in range(3))
    sees = sg.tensor([[False, False, False], [True, True, False], [True, False, False]])
    k, v = k.at[:, 2].set(np.nan), v.at[:, 2].set(np.inf)  # which no query sees
    for mask in (sees, sees.where(0.5, -np.inf)):
        model = exported(folder, nn.attention, q, k, v, mask)
        model.agrees(nn.attention, q, k, v, mask)
        (out,) = model(q, k, v, mask)
        assert np.isfinite(out).all()
        assert not out[:, 0].any()


@pytest.mark.parametrize(
    "settings",
    [
        {"size": (5, 4), "mode": "bilinear", "antialias": True},
        {"scale_factor": 0.6, "mode": "bicubic", "antialias": True},
        {"size": (3, 4), "mode": "area"},
        {"scale_factor": 1.3, "mode": "bicubic"},
        {"scale_factor": 0.5, "mode": "bilinear"},
        {"scale_factor": 1.5, "mode": "nearest-exact"},
    ],
    ids=str,
)
def test_resizing_images_of_any_size(settings, folder):
    f = functools.partial(nn.interpolate, **settings)
    model = exported(folder, f, sg.randn((1, 2, 8, 8)), dynamic=[{2: "height", 3: "width"}])
    for size in [(8, 8), (5, 4), (2, 3), (13, 22)]:
        model.agrees(f, sg.randn((1, 2, *size)))


def test_a_long_f64_sequence_warns_of_its_precision(folder):
    m, x = nn.GRU(2, 3, dtype=sg.f64), sg.randn((1, 4, 2), sg.f64)
    with pytest.warns(sg.ShapegradWarning, match="no f64 kernel for GRU"):
        model = exported(folder, m, x, dynamic=[{1: "length"}])
    model.agrees(m, sg.randn((1, 7, 2), sg.f64))
