"""The native kernels at the sizes where they block, pack and thread, on each instruction set."""

import math

import numpy as np
import pytest
from harness import evaluate
from hypothesis import given, settings, strategies as st

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad._backends.cpu import CPU
from shapegrad._ops import convolution
from shapegrad._ops.window import Window

pytestmark = pytest.mark.usefixtures("isa")
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
KERNELS = CPU.tuned


def strided(rng, shape, dtype):
    """Random values in a random layout: permuted, stepped, flipped or broadcast."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    base = rng.standard_normal([shape[axis] * abs(steps[axis]) for axis in order])
    view = np.asarray(base, dtype).transpose(np.argsort(order))
    view = view[(*(slice(None, None, step) for step in steps), ...)]
    return np.broadcast_to(view[..., :1], shape) if shape and rng.random() < 0.1 else view


def assert_close(actual, expected, scale=1):
    tolerance = 8 * np.finfo(actual.dtype).eps
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


def wide(x):
    return x.astype(np.longdouble)


seeds = st.integers(0, 2**32).map(np.random.default_rng)
sizes = st.integers(0, 20) | st.sampled_from([47, 49, 64, 97, 193, 257, 530])
small_shapes = st.lists(st.integers(0, 7) | st.sampled_from([1, 33, 130]), max_size=4).filter(
    lambda shape: math.prod(shape) < 300_000
)


@both_dtypes
@settings(max_examples=120)
@given(m=sizes, n=sizes, k=sizes, rng=seeds)
def test_products(dtype, m, n, k, rng):
    a, b, bias = (strided(rng, shape, dtype) for shape in ((m, k), (k, n), (n,)))
    expected, scale = a.astype(float) @ b.astype(float), 1 + k
    assert_close(KERNELS["matmul"](a, b), expected, scale)
    assert_close(KERNELS["linear"](a, b.T, bias), expected + bias, scale)
    assert_close(KERNELS["linear_weight_backward"](a.T, b), expected, scale)


@both_dtypes
@given(batch=st.lists(st.integers(0, 3), max_size=3), m=sizes, k=st.integers(0, 40), rng=seeds)
def test_batched_products(dtype, batch, m, k, rng):
    a = strided(rng, (*(rng.choice([1, size]) for size in batch), m, k), dtype)
    b = strided(rng, (*batch[rng.integers(2) :], k, 21), dtype)
    assert_close(KERNELS["matmul"](a, b), a.astype(float) @ b.astype(float), 1 + k)


@both_dtypes
@given(shape=small_shapes, rng=seeds)
def test_elementwise_on_any_layout(dtype, shape, rng):
    a = strided(rng, tuple(rng.choice([1, size, size]) for size in shape), dtype)
    b = strided(rng, tuple(shape[rng.integers(2) :]), dtype)
    np.testing.assert_array_equal(KERNELS["sub"](a, b), a - b, strict=True)
    np.testing.assert_array_equal(KERNELS["neg"](b), -b, strict=True)


@both_dtypes
@given(shape=small_shapes.filter(len), keepdims=st.booleans(), rng=seeds)
def test_reductions_on_any_axes(dtype, shape, keepdims, rng):
    x = strided(rng, tuple(shape), dtype)
    axes = tuple(sorted(rng.permutation(x.ndim)[: rng.integers(x.ndim) + 1].tolist()))
    count = math.prod(shape[axis] for axis in axes)
    expected = wide(x).sum(axes, keepdims=keepdims)
    assert_close(KERNELS["sum"](x, axes, keepdims), expected, 1 + count)
    for name in ("max", "min") if count else ():
        expected = getattr(x, name)(axes, keepdims=keepdims)
        np.testing.assert_array_equal(KERNELS[name](x, axes, keepdims), expected, strict=True)


@both_dtypes
@settings(max_examples=80)
@given(rank=st.integers(1, 2), groups=st.integers(1, 3), rng=seeds)
def test_convolutions(dtype, rank, groups, rng):
    def each(*choices):
        return tuple(rng.choice(choices, rank).tolist())

    batch, (inputs, outputs) = rng.choice([0, 1, 3, 9]), rng.choice([0, 1, 2, 7, 50], 2)
    sizes = each(1, 5, 12, 27) if rank == 2 else each(1, 9, 700)
    window = Window(
        sizes,
        each(1, 4, 13, sizes[0]),
        each(1, 2, 3, 5),
        each(1, 1, 2, 7),
        each(0, 1, 6),
        each(1, 1, 3),
    )
    x = strided(rng, (batch, groups * inputs, *window.inputs), dtype)
    y = strided(rng, (batch, groups * outputs, *window.outputs), dtype)
    weight = strided(rng, (groups * outputs, inputs, *window.kernel), dtype)
    for kernel, arrays, terms in (
        (convolution._CONV, (x, weight, strided(rng, y.shape[1:2], dtype)), weight[:1].size),
        (
            convolution._CONV_TRANSPOSE,
            (y, weight, strided(rng, x.shape[1:2], dtype)),
            weight[:, :1].size,
        ),
        (convolution._CONV_WEIGHT, (x, y), y[:, :1].size),
    ):
        expected = kernel.reference(np, *(x.astype(float) for x in arrays), window, groups)
        assert_close(CPU.run(kernel, *arrays, window, groups), expected, 1 + terms)


def _exact(function):
    return lambda x: np.vectorize(function)(x.astype(float))


FUNCTIONS = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
    "erf": _exact(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
}


@both_dtypes
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_four_ulps_everywhere(name, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = rng.integers(0, 256, 50_000 * info.bits // 8, np.uint8).view(dtype)
    specials = [0, -0.0, np.inf, -np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    spans = [rng.uniform(-limit, limit, 20_000) for limit in (1.5, 6, 110, 750)]
    with np.errstate(all="ignore"):
        x = np.concatenate([any_bits, *spans, specials], dtype=dtype)
        expected = FUNCTIONS[name](wide(x)).astype(dtype)
        actual = KERNELS[name](x)
        finite = np.isfinite(expected)
        ulps = np.abs(wide(actual) - expected)[finite] / np.spacing(np.abs(expected[finite]))
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    assert ulps.max() <= 4


@pytest.mark.parametrize("dtype", [sg.f32, sg.f64])
def test_a_threaded_model_matches_reference(dtype):
    def loss(x, w, bias, labels):
        logits = nn.linear(x, w, bias).gelu() * 3
        return nn.cross_entropy(logits, labels, label_smoothing=0.1) + logits.softmax().max()

    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) / 4 for shape in ((3, 101, 75), (517, 75), (517,))]
    native, reference = (
        evaluate(
            loss,
            [
                *(sg.tensor(x, dtype=dtype, device=device) for x in arrays),
                sg.tensor(np.arange(303).reshape(3, 101), device=device),
            ],
        )
        for device in (sg.Cpu(), sg.Reference())
    )
    for actual, expected in zip(native, reference, strict=True):
        assert_close(actual, expected, scale=8)


@pytest.mark.parametrize("dtype", [sg.f32, sg.f64])
@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (optim.SGD, {}),
        (optim.SGD, {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        (optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (optim.AdamW, {}),
        (optim.Adam, {"weight_decay": 0.1}),
    ],
)
def test_optimizers_match_reference(optimizer, options, dtype):
    def trained(device):
        sg.seed(1)
        parameters = [
            nn.Parameter(sg.randn(s, dtype, device)) for s in ((70_001,), (3, 5), (), (0,))
        ]
        opt = optimizer(parameters, lr=0.01, **options)
        for _ in range(5):
            grads = sg.Gradients()
            for parameter in parameters:
                grads[parameter] = sg.randn(parameter.shape, dtype, device)
            opt.step(grads)
        return [parameter.numpy() for parameter in parameters]

    for actual, expected in zip(trained(sg.Cpu()), trained(sg.Reference()), strict=True):
        assert_close(actual, expected)


def test_bad_arguments_are_exceptions_not_crashes():
    x = np.ones((2, 3), np.float32)
    for name, arguments in {
        "add": (x, x.T),
        "add_into": (x, x.T),
        "matmul": (x, x),
        "linear": (x, x, x[0]),
        "conv": (x[None], x[None], None, Window(*[(1,)] * 6), 1),
        "conv_transpose": (x[None], x[None], None, Window(*[(3,)] * 6), 1),
        "conv_weight": (x[None], x[None], Window(*[(0,)] * 6), 1),
        "sum": (x, (2,), False),
        "cross_entropy": (x, np.zeros(3, np.int64), -100, 0.0, "mean"),
        "adam": ([x], [x], [[x]], np.ones(3), 0.9, 0.9, 1e-8, True),
    }.items():
        with pytest.raises(ValueError, match=r"shapes|broadcast|axes|state|window"):
            KERNELS[name](*arguments)


@pytest.mark.parametrize("size", [2**24, 2**40])
def test_a_result_that_cannot_fit_is_a_memory_error(size):
    one = sg.ones((1, 1))
    with pytest.raises(MemoryError):
        one.broadcast_to((size, 1)) + one.broadcast_to((1, size))
