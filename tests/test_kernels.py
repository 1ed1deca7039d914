"""The native kernels at the sizes where they block, pack and thread, on each instruction set."""

import math
import operator

import numpy as np
import pytest
from harness import Case, evaluate, labels, mask, positive, tensors
from hypothesis import given, settings, strategies as st

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad._backends.cpu import CPU
from shapegrad._ops import order
from shapegrad.nn import _dropout as dropout, _window_kernels as convolution
from shapegrad.nn._window import Window

pytestmark = pytest.mark.usefixtures("isa")
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
KERNELS = CPU.native_kernels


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
@pytest.mark.parametrize(
    ("m", "n", "k"), [(5, 301, 530), (33, 150, 777), (9, 17, 4000), (9, 17, 9000)]
)
def test_short_and_long_products_at_any_number_of_threads(dtype, m, n, k, threads):
    rng = np.random.default_rng(0)
    a, weight, bias = (rng.standard_normal(x).astype(dtype) for x in ((m, k), (n, k), n))
    expected, results = a.astype(float) @ weight.T, []
    for count in (1, 5):
        threads(count)
        results.append(
            [KERNELS["linear"](a, weight, bias), KERNELS["linear_weight_backward"](a.T, weight.T)]
        )
    np.testing.assert_array_equal(*results)
    assert_close(results[0][0], expected + bias, k)
    assert_close(results[0][1], expected, k)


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
        (convolution.CONV, (x, weight, strided(rng, y.shape[1:2], dtype)), weight[:1].size),
        (
            convolution.CONV_TRANSPOSE,
            (y, weight, strided(rng, x.shape[1:2], dtype)),
            weight[:, :1].size,
        ),
        (convolution.CONV_WEIGHT, (x, y), y[:, :1].size),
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
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log2": np.log2,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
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


@both_dtypes
def test_roundings_and_comparisons_are_exact(dtype):
    edges = [0, 0.3, 0.5, 1.5, 2.5, 0.49999997, 2**23 - 0.5, 2**52 - 0.5, 1e30, np.inf, np.nan]
    x = np.array([*edges, *np.negative(edges)], dtype)
    for name in ("round", "floor", "ceil", "trunc", "sign", "isnan", "isinf", "isfinite"):
        assert str(KERNELS[name](x).tolist()) == str(getattr(np, name)(x).tolist())
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        expected = getattr(operator, name)(x[:, None], x)
        np.testing.assert_array_equal(KERNELS[name](x[:, None], x), expected, strict=True)


@both_dtypes
def test_powers(dtype):
    rng = np.random.default_rng(0)
    special = [0, -0.0, 1, -1, 2, 3, -3, 0.5, 10, 1e-42, 3e38, np.inf, -np.inf, np.nan]
    a = np.concatenate([np.exp(rng.uniform(-20, 20, 200)), special]).astype(dtype)[:, None]
    b = np.concatenate([rng.uniform(-9, 9, 200), special]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = np.power(wide(a), wide(b)).astype(dtype)
    info = np.finfo(dtype)
    np.testing.assert_allclose(
        KERNELS["pow"](a, b), expected, 2 * info.eps, info.smallest_subnormal
    )
    assert KERNELS["pow"](np.array([10, 3, 16], dtype), np.array([4, 5, 0.5], dtype)).tolist() == [
        1e4,
        243,
        4,
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.bool_])
@given(shape=small_shapes.filter(len), rng=seeds)
def test_copies_on_any_layout(dtype, shape, rng):
    a, b = (strided(rng, tuple(shape), dtype) for _ in range(2))
    axis = int(rng.integers(-a.ndim, a.ndim))
    np.testing.assert_array_equal(KERNELS["copy"](a), a, strict=True)
    np.testing.assert_array_equal(KERNELS["concat"]([a, b], axis), np.concatenate([a, b], axis))
    np.testing.assert_array_equal(KERNELS["stack"]([a, b], axis), np.stack([a, b], axis))
    if a.flags.writeable and a.dtype.kind == "f":
        expected = a + b
        assert KERNELS["add_into"](a, b)
        np.testing.assert_array_equal(a, expected)
    merged = (*shape[:-2], math.prod(shape[-2:]))
    copied = KERNELS["reshape"](b, merged)
    assert (copied is None) == (np.may_share_memory(b.reshape(merged), b) or not b.size)


def test_threefry_gives_its_published_answers():
    ones = 2**32 - 1
    for key, counter, first in (
        ((0, 0), (0, 0), 0x6B200159),
        ((ones, ones), (ones, ones), 0x1CB996FC),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), 0xC4923A9C),
    ):
        assert dropout.threefry(key, *np.array(counter, np.uint32)[:, None]).tolist() == [first]


# Beyond one block, tile or task of each fused kernel.
LARGE = [
    Case("nn.layer_norm(a + 100, 301, b, c)", (5, 61, 301), (301,), (301,)),
    Case("nn.rms_norm(a, (3, 1500), b)", (9, 3, 1500), (3, 1500)),
    *(
        Case("nn.batch_norm(a, None, None, b, c, True)", shape, (37,), (37,))
        for shape in ((300, 37), (90, 37, 3), (5, 37, 19, 21), (1, 37, 50))
    ),
    Case("nn.batch_norm(a, b, c, b)", (5, 37, 19, 21), (37,), positive(37)),
    Case("nn.GroupNorm(4, 12, dtype=a.dtype, device=a.device)(a)", (7, 12, 23, 29)),
    *(
        Case(
            f"nn.attention(a, b, c, {options})",
            (2, 3, queries, 19),
            (2, 1, keys, 19),
            (2, 1, keys, 37),
        )
        for queries, keys in ((101, 101), (53, 211), (211, 53))
        for options in ("", "causal=True, dropout=0.3, rng=sg.Rng(0)")
    ),
    Case(
        "nn.attention(*(x.transpose(1, 2) for x in (a, b, c)), d)",
        *[(2, 70, 3, 8)] * 3,
        mask(2, 1, 70, 70),
    ),
    *(
        Case(f"nn.{pool}", (3, 21, 37, 41))
        for pool in (
            "max_pool2d(a, 2)",
            "min_pool2d(a.round(), 3, 2, 1)",
            "max_pool2d(a, 2, 3, 1, 2, True)",
            "avg_pool2d(a, 3, 2, 1)",
        )
    ),
    Case("nn.conv2d(a, b, c, 1, 1)", (2, 35, 31, 29), (131, 35, 3, 3), (131,)),
    Case("nn.conv1d(a, b, None, 2, 3, 1, 2)", (2, 2, 9001), (4, 1, 5)),
    Case("nn.linear(a, b, c)", (3, 333, 70), (45, 70), (45,)),
    *(Case(f"a.{name}(1)", (7, 130, 67)) for name in ("softmax", "log_softmax")),
    Case("nn.dropout(a, 0.4, rng=sg.Rng(1))", (301, 257)),
    *(Case(f"a.cumsum({axis})", (3, 70, 301)) for axis in (1, -1)),
    Case("a.norm((1, 2))", (70, 3, 301)),
    Case("nn.embedding(a, b)", labels(50, 31, 33), (50, 67)),
    Case("a[:, b, c]", (5, 9, 7, 20), labels(9, 40, 1), labels(7, 30)),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [(sg.f32, 3e-5), (sg.f64, 1e-12)])
@pytest.mark.parametrize("case", LARGE, ids=repr)
def test_fused_kernels_match_reference(case, dtype, tolerance):
    arrays = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in case.arrays()]
    exact = evaluate(case, tensors(arrays, sg.f64, sg.Reference()))
    for actual, expected in zip(evaluate(case, tensors(arrays, dtype)), exact, strict=True):
        np.testing.assert_allclose(
            actual, expected, atol=tolerance * np.abs(expected).max(), rtol=0
        )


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
        (optim.Adam, {"weight_decay": 0.1, "amsgrad": True}),
        (optim.Adagrad, {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
        (optim.RMSprop, {"weight_decay": 0.1}),
        (optim.RMSprop, {"alpha": 0.9, "eps": 1.0, "momentum": 0.5, "centered": True}),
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


@pytest.mark.parametrize(("dtype", "tolerance"), [(sg.f32, 3e-5), (sg.f64, 1e-12)])
@pytest.mark.parametrize("batch", [1, 4, 5, 23])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_match_reference(kind, batch, dtype, tolerance):
    state, x = kind(5, 67, bidirectional=True).state_dict(), sg.randn((batch, 9, 5))
    upstream = sg.randn((batch, 9, 134))

    def results(dtype, device):
        layer = kind(5, 67, bidirectional=True, dtype=dtype, device=device)
        layer.load_state_dict(state)
        inputs = x.astype(dtype).to(device)
        first, carried = layer(inputs.trace())
        out, _ = layer(inputs.trace(), carried)
        grads = ((first + out) * upstream.astype(dtype).to(device)).sum().backward()
        return [y.numpy() for y in (out.detach(), *map(grads.get, (inputs, *layer.parameters())))]

    exact = results(sg.f64, sg.Reference())
    for actual, expected in zip(results(dtype, sg.Cpu()), exact, strict=True):
        np.testing.assert_allclose(
            actual, expected, atol=tolerance * np.abs(expected).max(), rtol=0
        )


@both_dtypes
@given(length=sizes.filter(bool), descending=st.booleans(), rng=seeds)
def test_sorting_on_any_layout(dtype, length, descending, rng):
    axis = int(rng.integers(3))
    x = strided(rng, np.roll([length, 3, 2], axis).tolist(), dtype).round(1)
    special = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], x.shape).astype(dtype)
    x = np.where(rng.random(x.shape) < 0.2, special, x)
    for count in (1, length // 40, length):
        expected = order._SORT_KERNEL.reference(np, x, axis, descending, count)
        for ours, theirs in zip(KERNELS["sort"](x, axis, descending, count), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@both_dtypes
@pytest.mark.parametrize("loss", [nn.bce_with_logits, nn.huber_loss, nn.mse_loss])
def test_fused_losses_match_reference_at_the_edges(loss, dtype):
    edges = [-np.inf, -80, -20, -1, -1e-9, 0, 0.5, 1, 20, 80, np.inf, np.nan]
    arrays = [x.astype(dtype) for x in np.meshgrid(edges, [0, 0.25, 1])]

    def results(dtype, device):
        x, y = (sg.tensor(array.astype(dtype), device=device) for array in arrays)
        each = loss(x.trace(), y, reduction="none")
        return each.detach().numpy(), each.sum().backward()[x].numpy()

    exact = results(np.float64, sg.Reference())
    for actual, expected in zip(results(dtype, sg.Cpu()), exact, strict=True):
        assert_close(actual, expected, scale=0)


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
        "concat": ([x, x.T], 0),
        "pool_extreme": (x, Window(*[(1, 1)] * 6), True),
        "norm": (x, None, None, (1, 7, 1, 3), True, True, 0.1),
        "attention": (x, x.T, x, None, None, False, False, False, 1.0, 0.0),
        "cache_append": (*[x[None, None]] * 3, x.T[None, None, :1], np.array(0)),
        "cached_attention": (*[x[None, None]] * 3, None, np.array(1), True, False, 1.0),
        "rotary": (x, np.arange(2), None, 10.0, False, False),
        "recurrent": (x[None], x[None], x, None, "gru"),
        "recurrent_backward": (x, x[None], np.ones((9, 3), np.float32), x, x, "gru"),
        "cell": (x, x, x, True),
        "cell_backward": (x, None, x, x, x),
        "bag_sums": (x, np.zeros((2, 2), np.int64), None, None, 3, -1, False),
        "bag_maxima": (x, np.zeros(2, np.int64), np.zeros(1, np.int64), 2, -1),
        "pass_messages": (x, np.zeros(2, np.int64), None, np.zeros(3, np.int64), None, 2),
        "sort": (x, 1, False, 4),
        "cumsum": (x, 2),
        "mean": (x, (2,), False, 1),
        "argmax": (x, 2, False),
        "prod_backward": (x, x, (0,)),
        "stack": ([x, x.T], 0),
        "roll": (x, (1,), (2,)),
        "tril": (x[0], 0),
        "stretch": (x, (7,), (14,), (14,)),
        "reshape": (x.T, (7,)),
        "surround": (x, (2, 2), (slice(None), slice(None)), 0.0),
        "add_into_slice": (x, x, (0,)),
        "pad": (x, [(2, 3, (1, 1))], "edge"),
        "outer": (x, x),
        "floordiv": (x, x.T),
        "lshift": (np.ones(2, np.int64), np.ones(3, np.int64)),
        "gather": (x, [np.zeros(1, np.int64)], None, None, 2, False, True),
        "fused_elementwise": (((("add", (0, 1), 0.0, 1),), ((2, 3),), 1, 1), [x]),
        "cross_entropy": (x, np.zeros(3, np.int64), -100, 0.0, "mean"),
        "adam": ([x], [x], [[x]], np.ones(3), 0.9, 0.9, 1e-8, True),
    }.items():
        with pytest.raises(
            ValueError, match=r"shapes|broadcast|axes|state|window|formula|position"
        ):
            KERNELS[name](*arguments)


@pytest.mark.parametrize("size", [2**24, 2**40])
def test_a_result_that_cannot_fit_is_a_memory_error(size):
    one = sg.ones((1, 1))
    with pytest.raises(MemoryError):
        one.broadcast_to((size, 1)) + one.broadcast_to((1, size))
