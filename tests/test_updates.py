"""`x.at[key]`, against NumPy."""

import re

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn

SHAPE, NAN, INF = (3, 4, 2), np.nan, np.inf
ROWS, GRID = np.array([True, False, True]), np.arange(8).reshape(4, 2) % 3 == 0
KEYS = [
    *np.s_[1, ::-2, ..., 5:, ()],
    np.s_[-1, 2, 0],
    np.s_[None, 1:, ..., None, -1],
    np.s_[[2, -1, 0, 2]],
    np.s_[:, [[0, 3], [3, 3]]],
    np.s_[..., np.array([1, 1], np.int32)],
    np.s_[[[0], [0]], [1, 1, 2]],
    np.s_[[0, 2, 0], None, 1:, [1, 0, 1]],
    np.s_[1, :, [0, 0, 1]],
    np.s_[np.array(2)],
    np.s_[np.zeros(0, int)],
    np.s_[ROWS],
    np.s_[..., GRID],
    np.s_[None, ROWS, 1:, 0],
    np.s_[0, None, GRID[:, 0], ::-1],
    np.s_[1, ..., GRID[0]],
    np.s_[ROWS, [3, 3]],
    np.s_[:, np.array(True)],
]
UFUNCS = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}
METHODS = ["set", *UFUNCS]


def by_loop(how, x, key, values):
    out, places = x.copy().ravel(), np.arange(x.size).reshape(x.shape)[key]
    for at, value in zip(places.flat, np.broadcast_to(values, places.shape).flat, strict=True):
        out[at] = value if how == "set" else UFUNCS[how](out[at], value)
    return out.reshape(x.shape)


def value_shapes(shape):
    return {shape, shape[1:], (*shape[:-1], 1)[: len(shape)], (1, *shape[1:])[: len(shape)]}


@pytest.mark.parametrize("how", METHODS)
def test_every_kind_of_key_and_of_values(how, device):
    rng = np.random.default_rng(0)
    for at, key in enumerate(KEYS):
        dtype = (np.float32, np.int64, bool, np.uint8, np.float64)[(at + METHODS.index(how)) % 5]
        x = rng.integers(0, 3, SHAPE).astype(dtype)
        update = getattr(sg.tensor(x, device=device).at[key], how)
        np.testing.assert_array_equal(update(1).numpy(), by_loop(how, x, key, 1), strict=True)
        for shape in value_shapes(x[key].shape):
            values = rng.integers(0, 4, shape).astype(dtype)
            found = update(sg.tensor(values, device=device)).numpy()
            np.testing.assert_array_equal(found, by_loop(how, x, key, values), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("key", KEYS, ids=repr)
@pytest.mark.parametrize("how", METHODS)
def test_the_transforms_for_every_kind_of_key(how, key, device):
    def f(x, values):
        return getattr(x.at[key], how)(values)

    for shape in value_shapes(np.zeros(SHAPE)[key].shape):
        xs, values = (sg.randn((2, *s), dtype=sg.f64, device=device) for s in (SHAPE, shape))
        x, v = xs[0], values[0]
        sg.gradcheck(lambda x, v: f(x, v).sin().sum(), x, v)
        np.testing.assert_allclose(sg.vmap(f)(xs, values)[1], f(xs[1], values[1]))
        np.testing.assert_allclose(sg.vmap(f, (None, 0))(x, values)[1], f(x, values[1]))
        np.testing.assert_allclose(sg.vmap(f, (0, None))(xs, v)[1], f(xs[1], v))
        of_x, of_v = sg.vjp(f, x, v)[1](x)
        forward = (sg.jvp(f, (x, v), (xs[1], values[1]))[1] * x).sum()
        np.testing.assert_allclose(forward, (of_x * xs[1]).sum() + (of_v * values[1]).sum())


@pytest.mark.parametrize(("length", "count"), [(40, 3000), (3000, 40)])
@pytest.mark.parametrize("how", METHODS)
def test_many_wide_rows_match_the_reference(how, length, count):
    rng = np.random.default_rng(0)
    x, values = (rng.choice([-1, 1, 1, 1], (n, 19)).astype("f") for n in (length, count))
    index, found = rng.integers(-20, 20, count), []
    for device in (sg.Cpu(), sg.Reference()):
        inputs = [sg.tensor(y, device=device) for y in (x, values)]
        out, pullback = sg.vjp(lambda x, v: getattr(x.at[index], how)(v), *inputs)
        found.append([out, *pullback(inputs[0])])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize(
    ("how", "x", "values", "out", "of_x", "of_values"),
    [
        ("set", [5, 6], [1, 2, 3], [3, 6], [0, 1], [0, 0, 1]),
        ("max", [2, 6], [2, 1, 2], [2, 6], [1 / 3, 1], [1 / 3, 0, 1 / 3]),
        ("max", [-INF, -INF], [1, NAN, 2], [NAN, -INF], [0, 1], [0, 1, 0]),
        ("min", [NAN, 6], [1, 2, 3], [NAN, 6], [1, 1], [0, 0, 0]),
        ("multiply", [5, 0], [2, 0, 3], [0, 0], [0, 1], [0, 30, 0]),
        ("multiply", [5, INF], [0, 0, 3], [0, INF], [0, 1], [0, 0, 0]),
    ],
)
def test_one_index_three_times(how, x, values, out, of_x, of_values, device):
    inputs = [sg.tensor(y, dtype=sg.f32, device=device) for y in (x, values)]
    result, pullback = sg.vjp(lambda x, v: getattr(x.at[[0, -2, 0]], how)(v), *inputs)
    found = result, *pullback(sg.ones_like(result))
    for ours, expected in zip(found, (out, of_x, of_values), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-6)


def test_a_product_of_zeros_is_right_to_the_third_order():
    def product(values):
        return sg.ones((1,)).at[[0, 0, 0]].multiply(values)[0]

    third = sg.jacobian(sg.hessian(product))(sg.zeros((3,)))
    assert (third[0, 1, 2].item(), third.sum().item()) == (1, 6)


@pytest.mark.parametrize("length", [2, 2000])
def test_small_terms_are_not_lost_beside_a_large_element(length):
    assert sg.full((length,), 2.0**24).at[[1] * 100].add(1)[1].item() == 2**24 + 100


def test_a_mask_compiles_and_maps_unless_each_element_has_its_own_value():
    def f(x):
        return x.at[x > 0].set(0).at[x[:, 0] < 0].add(x[0])

    xs, compiled = sg.randn((2, 4, 3)), sg.compile(f)
    assert (
        sg.vmap(f)(xs).tolist() == [compiled(x).tolist() for x in xs] == [f(x).tolist() for x in xs]
    )
    assert compiled.captures == 1
    with pytest.raises(sg.CompileError, match=re.escape("at[].set: inside a compiled function")):
        sg.compile(lambda x: x.at[x == x].set(x))(xs[0, 0])


def test_an_update_of_a_parameter_can_join_a_tape_and_leaves_it_alone():
    w = nn.Parameter(sg.ones((3,)))
    new = w.at[0].set(0).at[[1, 1]].multiply(2).at[[False, False, True]].add(5)
    assert (sg.ones((3,)).trace() * new).sum().backward()[w].tolist() == [0, 4, 1]
    assert (w.tolist(), new.tolist()) == ([1, 1, 1], [0, 4, 6])


@pytest.mark.parametrize("how", METHODS)
def test_an_index_out_of_range_is_an_error_even_where_nothing_reads_the_result(how, device):
    def f(x, index):
        getattr(x.at[index], how)(1)
        return x

    x, compiled = sg.zeros((3,), device=device), sg.compile(f)
    right, wrong = sg.tensor([[2], [-4]], device=device)
    compiled(x, right)
    for function, index in ((f, wrong), (compiled, wrong), (sg.vmap(f, (None, 0)), wrong[None])):
        with pytest.raises(IndexError, match=re.escape(f"at[].{how}: -4 is out of range")):
            function(x, index)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("x.at[2].add(1)", IndexError, "2 is out of range for axis 0 of (2, 3)"),
        ("x.at[0].set(x)", sg.ShapeError, "at[].set: the values must broadcast"),
        ("x.at[[0, 0, 0]].max(x)", sg.ShapeError, "x[key]: (2, 3) to (3, 3)"),
        ("x.at[x > 0].set(x)", sg.ShapeError, "x[key]: (2, 3) to (?,)"),
        ("x.at[x > 0].set(x[0])", sg.ShapeError, "x[key]: (3,) to (0,)"),
        ("x.at[x[0] > 0].set(1)", IndexError, "the mask must be (2,)"),
        ("x.at[0].set([1, 2, 3])", sg.DTypeError, "make a tensor of it"),
        ("x.at[:].min(x.astype(sg.f64))", sg.DTypeError, "at[].min: dtypes differ"),
        ("x.astype(sg.i64).at[[0]].add(0.5)", sg.DTypeError, "a float scalar does not fit"),
        ("(x > 0).at[[0]].set(2)", sg.DTypeError, "2 does not fit in bool_"),
        ("x.at[x].set(0)", sg.DTypeError, "needs an Int or Bool index"),
        ("x.at[0].set(x[0].to(sg.Reference()))", sg.DeviceError, "devices differ"),
        ("x.__setitem__(0, 1)", TypeError, "write x = x.at[key].set(value)"),
        ("list(x.at)", TypeError, "not iterable"),
    ],
)
def test_errors(source, error, message):
    with pytest.raises(error, match=re.escape(message)):
        eval(source, {"sg": sg, "x": sg.zeros((2, 3))})
