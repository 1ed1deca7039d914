"""Scans, quantiles and the functions that go by value, against NumPy on awkward data."""

import re
import warnings

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn

NAN, INF = np.nan, np.inf
ARRAYS = {
    "x": np.array([[2, -1, 0, 2, 7], [NAN, 3, -0.0, NAN, 3], [2, -1, 0, 2, 7]], "f"),
    "y": np.array([[-INF, -INF, 900, -900, 900], [1, INF, INF, 0, -INF]]),
    "ids": np.array([4, 0, 4, 2, 0, 4]),
    "cube": np.arange(24).reshape(2, 3, 4) * 7 % 11 / 4,
    "none": np.zeros((0, 2)),
}
METHODS = "linear", "lower", "higher", "nearest", "midpoint"
# Each is an expression for both libraries, or a pair of ours and NumPy's.
SOURCES = [
    *(f"lib.cumprod({x})" for x in ("x, 1", "x", "ids[2:]", "x > 0, 0", "none, 0")),
    *((f"{x}.cummax({n})[0]", f"np.maximum.accumulate({x}, {n})") for x in "xy" for n in (0, 1)),
    *(
        (f"{x}.logcumsumexp({n})", f"np.logaddexp.accumulate({x}, {n})")
        for x in "xy"
        for n in (0, 1)
    ),
    *(f"lib.diff({x})" for x in ("ids, 0", "ids, 9", "x > 0", "ids, 2, 0, ids, 7", "none")),
    *(f"lib.median({x})" for x in ("x, 1", "cube", "cube, (0, 2), keepdims=True", "y[:, :3], 1")),
    *(f"lib.quantile(cube, [0, 0.25, 0.3, 0.75, 1], 1, method='{x}')" for x in METHODS),
    *(f"lib.quantile({x})" for x in ("cube, cube[0] / 4, keepdims=True", "cube[0, 0, 0], 0.5")),
    *(f"lib.{f}({x})" for f in ("nansum", "nanmean") for x in ("x, 1", "x[1:2], 0", "none, 0")),
    *(f"lib.count_nonzero({x})" for x in ("x", "x, 0, keepdims=True", "none, 0")),
    *(f"lib.nonzero({x})" for x in ("x", "cube > 2", "none")),
    *(f"lib.unique({x}, True, True, True)" for x in ("x", "ids", "ids > 1", "none", "ids[0]")),
    *(f"lib.unique(x[::2], True, True, True, {axis})" for axis in (0, -1)),
    *(f"lib.bincount({x})" for x in ("ids", "ids, minlength=7", "ids[:0]", "ids[:4], cube[0, 1]")),
    *(
        f"lib.searchsorted({x}, '{side}')"
        for side in ("left", "right")
        for x in ("lib.unique(x), x", "lib.unique(ids), [2, 9]", "ids[:0], 1")
    ),
    *(
        f"lib.repeat({x})"
        for x in ("cube, ids[:4], axis=-1", "cube[:, :, 0], ids", "none, ids[:0]")
    ),
    *(f"lib.isclose(x, x, equal_nan={flag})" for flag in (False, True)),
    "lib.tensordot(cube * 1j, cube + 2j, 3)",
    "lib.pad(cube * 1j, 1, constant_values=2j)",
    "lib.searchsorted(ids, ids, sorter=lib.argsort(ids))",
    *(f"lib.isin({x})" for x in ("x, x[1]", "ids, [2, 4]", "ids, 0", "ids, [], invert=True")),
    *(
        (f"{x}.norm(1, ord={p})", f"np.linalg.norm({x}, {p}, 1)")
        for x in "xy"
        for p in ("0", "0.5", "-1", "-np.inf")
    ),
]


@pytest.mark.parametrize("source", SOURCES, ids=str)
def test_values_are_those_of_numpy(source, device):
    ours, theirs = (source, source) if isinstance(source, str) else source
    tensors = {name: sg.tensor(x, device=device) for name, x in ARRAYS.items()}
    actual = eval(ours, {"lib": sg, "np": np, **tensors})
    with warnings.catch_warnings(action="ignore"):
        expected = eval(theirs, {"lib": np, "np": np, **ARRAYS})
    pairs = zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
    for found, wanted in pairs:
        np.testing.assert_allclose(found.numpy(), np.asarray(wanted), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (sg.cumprod, [2, 0, 3, 0, 5], [1, 8, 0, 0, 0]),
        (sg.logcumsumexp, [-INF, -INF, 500, -INF, 500], [0, 0, 2.5, 0, 0.5]),
        (lambda x: x.cummax()[0], [1, 3, 3, 2], [1, 1, 2, 0]),
        (sg.median, [INF, 1, 2], [0, 0, 1]),
        (lambda x: x.quantile(0.25), [1, 1], [0.75, 0.25]),
        (lambda x: x.reshape((2, 2)).nanmean(1).nansum(), [NAN, NAN, NAN, 1], [0, 0, 0, 1]),
        (sg.unique, [3, 1, 3], [1, 1, 0]),
        (lambda x: x.norm(ord=0.5), [0, 1, 1], [0, 2, 2]),
        (lambda x: x.norm(ord=-1) + x.norm(ord=0) + x.norm(ord=-INF), [0, 1], [0, 0]),
    ],
)
def test_gradients_at_the_edges(f, x, expected, device):
    grad = sg.grad(lambda x: f(x).sum())(sg.tensor(x, dtype=sg.f64, device=device))
    np.testing.assert_allclose(grad, expected, rtol=1e-10)


@pytest.mark.parametrize("axis", [0, 1])
def test_long_scans_match_the_reference(axis):
    def scans(x):
        return x.cumprod(axis) + x.logcumsumexp(axis) + x.cummax(axis)[0]

    x = 1 + sg.randn((70, 300), dtype=sg.f64) / 50
    ours, theirs = (sg.vjp(scans, x.to(device)) for device in (sg.Cpu(), sg.Reference()))
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-12)
    np.testing.assert_allclose(ours[1](x)[0], theirs[1](x.to(sg.Reference()))[0], rtol=1e-11)


@pytest.mark.parametrize("side", ["left", "right"])
def test_each_row_is_searched_for_its_own_values(side, device):
    rows, values = np.sort(ARRAYS["x"]), np.tile(ARRAYS["x"][::-1], 3)
    found = sg.searchsorted(*(sg.tensor(x, device=device) for x in (rows, values)), side)
    expected = [np.searchsorted(*pair, side) for pair in zip(rows, values, strict=True)]
    np.testing.assert_array_equal(found, expected)


def test_a_fixed_size_pads_or_drops_and_can_be_compiled_and_mapped(device):
    def f(x):
        few, many = x.unique(True, True, True, size=2), x.unique(return_counts=True, size=4)
        filled = x.unique(size=4, fill_value=-1)
        return *few, *many, filled, *x.nonzero(size=4, fill_value=9), x.bincount(length=4)

    xs = sg.tensor([[1, 1, 1, 1], [3, 0, 3, 1]], device=device)
    expected = [[0, 1], [1, 3], [2, 0, 2, 1], [1, 1], [0, 1, 3, 0], [1, 1, 2, 0], [0, 1, 3, -1]]
    expected += [[0, 2, 3, 9], [1, 1, 0, 2]]
    compiled = sg.compile(f)
    compiled(xs[0])
    for results in (f(xs[1]), compiled(xs[1]), [x[1] for x in sg.vmap(f)(xs)]):
        assert [x.tolist() for x in results] == expected
    assert compiled.captures == 1


@pytest.mark.parametrize("f", [sg.nonzero, sg.unique, sg.bincount])
def test_without_a_fixed_size_they_are_refused_there(f):
    ids = sg.zeros((2, 3), sg.i64)
    with pytest.raises(sg.CompileError, match=f"{f.__name__}: .* Pass (size|length)="):
        sg.compile(f)(ids[0])
    with pytest.raises(sg.ShapeError, match=f"{f.__name__}: .* pass (size|length)="):
        sg.vmap(f)(ids)


def test_what_is_made_of_a_parameter_and_numbers_can_join_a_tape():
    w = nn.Parameter(sg.tensor([1.0, 5.0, 3.0]))
    total = w.median() + w.quantile([0, 1]).sum() + w.diff(prepend=0).sum() + w.unique().sum()
    assert (sg.ones(()).trace() * total).backward()[w].tolist() == [2, 2, 3]


def test_a_quantile_in_f32_lands_on_its_rank():
    x = sg.arange(11.0)
    assert x.quantile(sg.tensor([0.1, 0.7]), method="higher").tolist() == [1, 7]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("x.quantile(50)", ValueError, "quantile: q must be from 0 to 1, got 50"),
        ("sg.compile(sg.quantile)(x, x / 0)", ValueError, "q must be from 0 to 1, got nan"),
        ("x.quantile(0.5, method='weibull')", ValueError, "method must be one of"),
        ("x.quantile('half')", sg.DTypeError, "quantile: expected a tensor or a number"),
        ("x[:0].median(0)", sg.ShapeError, "median: axis 0 is empty"),
        ("ids.median()", sg.DTypeError, "median: needs a Float tensor"),
        ("x[:0].norm(ord=float('-inf'))", sg.ShapeError, "norm: axis 0 is empty"),
        ("x.diff(-1)", ValueError, "diff: n must be at least 0"),
        ("x.diff(prepend=x[0])", sg.ShapeError, "diff: prepend must be a scalar, or have"),
        ("x.cummax(2)", sg.ShapeError, "cummax: axis 2 is out of range"),
        ("x.sum().nonzero()", sg.ShapeError, "nonzero: a scalar has no axis"),
        ("x.nonzero(size=-1)", sg.ShapeError, "nonzero: a size cannot be negative"),
        ("x.unique(0)", TypeError, "unique: return_index must be True or False"),
        ("x[:0].unique(size=2)", sg.ShapeError, "unique: an empty tensor has no values"),
        ("(ids - 1).bincount()", IndexError, "bincount: index -1 is out of range"),
        ("ids.bincount(length=2)", IndexError, "index 2 is out of range for 2 bins"),
        ("(ids * 2**61).bincount()", MemoryError, "bincount: the result does not fit"),
        ("ids.bincount(x)", sg.ShapeError, "bincount: the weights must be (3,)"),
        ("x.repeat(ids, axis=0)", sg.ShapeError, "repeat: repeats must be (2,), got (3,)"),
        ("ids.repeat(ids - 1)", ValueError, "repeat: a count cannot be negative, got -1"),
        ("ids.repeat(x[0])", sg.DTypeError, "repeat: needs an Int"),
        ("ids.repeat(ids * 0 + 2**62)", MemoryError, "repeat: the result does not fit"),
        ("sg.compile(sg.repeat)(ids, ids)", sg.CompileError, "Pass one int as repeats"),
        ("x.pad(1, constant_values=2j)", sg.DTypeError, "pad: a complex"),
        ("x.searchsorted(x[0])", sg.ShapeError, "several sorted rows need a row of values each"),
        ("ids.searchsorted(0.5)", sg.DTypeError, "a float scalar does not fit"),
        ("ids.searchsorted(1, 'up')", ValueError, "side must be 'left' or 'right'"),
        ("ids.isin(x)", sg.DTypeError, "isin: dtypes differ"),
    ],
)
def test_errors(source, error, message):
    with pytest.raises(error, match=re.escape(message)):
        eval(source, {"sg": sg, "x": sg.zeros((2, 3)), "ids": sg.arange(3)})
