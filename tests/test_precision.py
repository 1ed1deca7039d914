"""`matmul_precision`: what it rounds, what it leaves exact, and where it holds."""

import threading

import ml_dtypes
import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad._backends import cpu

BF16 = sg.matmul_precision(sg.bf16)


@pytest.fixture(autouse=True, params=["software", "best"])
def _rounding(request):
    """In software on any machine, and then with the best that this one has."""
    before = cpu.native.active_isa()
    cpu.native.use_isa("baseline" if request.param == "software" else before)
    cpu.native.emulate_bf16(True)
    yield
    cpu.native.emulate_bf16(False)
    cpu.native.use_isa(before)


def rounded(x):
    return np.asarray(x).astype(ml_dtypes.bfloat16).astype(float)


def error(ours, exact):
    return np.abs(np.asarray(ours.detach()) - exact).max() / np.abs(exact).max()


def results_and_gradients(f, inputs):
    traced = [x.trace() for x in inputs]
    out = f(*traced)
    upstream = sg.randn(out.shape, rng=sg.Rng(1)).astype(out.dtype)
    grads = (out * upstream).sum().backward()
    return [out.detach(), *(grads[x] for x in traced)]


@pytest.mark.parametrize(
    ("m", "n", "k"), [(5, 5, 1), (13, 33, 31), (50, 270, 1027), (17, 300, 531)]
)
@pytest.mark.parametrize("layout", range(5))
def test_a_product_is_the_exact_one_of_rounded_operands(m, n, k, layout):
    a = sg.randn((k, m)).T if layout & 1 else sg.randn((m, k))
    b = sg.randn((n, k)).T if layout & 2 else sg.randn((k, n))
    if layout == 4:
        a, b = sg.randn((m, 2 * k))[:, ::2], sg.randn((k, 2 * n))[:, ::2]
    with BF16:
        out = a @ b
    assert out.dtype is sg.f32
    assert error(out, rounded(a) @ rounded(b)) < 1e-6


ROUNDED = {
    "matmul": (sg.matmul, (2, 19, 33), (2, 33, 21)),
    "linear": (nn.linear, (2, 19, 33), (21, 33)),
    "einsum": (lambda a, b: sg.einsum("ij,kj->ik", a, b), (19, 33), (21, 33)),
    "conv": (lambda x, w: nn.conv2d(x, w, stride=2), (3, 17, 9, 9), (19, 17, 3, 3)),
    "conv_transpose": (nn.conv_transpose1d, (3, 17, 30), (17, 19, 2)),
    "attention": (nn.attention, (2, 51, 17), (2, 61, 17), (2, 61, 19)),
    "causal attention": (lambda *x: nn.attention(*x, causal=True), *[(2, 53, 17)] * 3),
    "long attention": (nn.attention, (7, 9), (1101, 9), (1101, 9)),
    "vmap": (sg.vmap(sg.matmul), (2, 19, 33), (2, 33, 21)),
    "checkpoint": (lambda a, b: sg.checkpoint(sg.matmul)(a, b), (19, 33), (33, 21)),
}


@pytest.mark.parametrize("name", ROUNDED)
def test_gradients_round_as_their_operation_did_wherever_backward_runs(name):
    f, *shapes = ROUNDED[name]
    inputs = [sg.randn(shape) for shape in shapes]
    exact = results_and_gradients(f, [x.astype(sg.f64) for x in inputs])
    for ours, theirs in zip(results_and_gradients(BF16(f), inputs), exact, strict=True):
        assert 1e-4 < error(ours, theirs.numpy()) < 2e-2
    with BF16:
        undone = results_and_gradients(sg.matmul_precision(sg.f32)(f), inputs)
    for ours, theirs in zip(undone, results_and_gradients(f, inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_recurrent_layer_rounds():
    layer, x = nn.LSTM(17, 33, batch_first=True), sg.randn((7, 5, 17))
    exact = results_and_gradients(lambda x: layer(x)[0], [x])
    for ours, theirs in zip(
        results_and_gradients(BF16(lambda x: layer(x)[0]), [x]), exact, strict=True
    ):
        assert 1e-4 < error(ours, theirs.numpy()) < 2e-2


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a.astype(sg.f64) @ a.astype(sg.f64),
        lambda a: sg.linalg.lstsq(a, a.T)[0],
        lambda a: sg.linalg.svd(a)[1].sum() + sg.linalg.inv(a),
        lambda a: sg.jvp(sg.linalg.inv, (a,), (a.T,))[1],
        lambda a: nn.cdist(a, a.T),
        lambda a: sg.vmap(lambda x: nn.affine_grid(x[None, :2, :3], (1, 1, 9, 9)))(
            a.reshape((3, -1, 30))
        ),
        lambda a: (
            sg.distributions.MultivariateNormal(a[0], scale_tril=a.abs().tril()).covariance_matrix
        ),
    ],
)
def test_other_mathematics_stays_exact(f):
    a = sg.randn((30, 30))
    with BF16:
        inside = results_and_gradients(f, [a])
    for ours, theirs in zip(inside, results_and_gradients(f, [a]), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_compiled_function_follows_the_block_around_it_and_those_inside_it():
    a, b = sg.randn((20, 20)), sg.randn((20, 20))

    def f(a, b):
        with BF16:
            inner = (a @ b).relu()
        return inner, (a @ b).relu()

    compiled = sg.compile(f)
    for dtype in [sg.f32, sg.bf16] * 5:
        with sg.matmul_precision(dtype):
            ours, theirs = compiled(a, b), f(a, b)
        np.testing.assert_array_equal(np.array(ours), np.array(theirs))
        assert np.array_equal(*ours) == (dtype is sg.bf16)
    assert compiled.captures == 2


def test_a_hidden_nan_stays_hidden():
    q, k, v = (sg.randn((9, 8)) for _ in range(3))
    with BF16:
        clean = nn.attention(q, k, v, causal=True)
        spoilt = nn.attention(q, k.at[5].set(np.nan), v.at[5].set(np.inf), causal=True)
    np.testing.assert_array_equal(spoilt[:5], clean[:5])


def test_it_holds_in_one_thread_and_ends_with_its_block():
    a, found = sg.randn((20, 20)), []
    exact = a @ a
    with pytest.raises(ZeroDivisionError), BF16:  # noqa: PT012
        thread = threading.Thread(target=lambda: found.append(a @ a))
        thread.start()
        thread.join()
        raise ZeroDivisionError
    np.testing.assert_array_equal(found[0], exact)
    np.testing.assert_array_equal(a @ a, exact)


def test_without_the_instructions_it_computes_in_f32_and_info_says_so():
    cpu.native.use_isa("baseline")
    cpu.native.emulate_bf16(False)
    for a in (sg.randn((20, 20)), sg.randn((20, 20), device=sg.Reference())):
        np.testing.assert_array_equal(BF16(sg.matmul)(a, a), a @ a)
    assert cpu.describe()["bf16 products"].startswith("no")


@pytest.mark.parametrize("dtype", [sg.f16, sg.f64, "bf16", None])
def test_another_precision_is_refused(dtype):
    with pytest.raises(sg.DTypeError, match=r"matmul_precision: .* pass sg\.bf16"):
        sg.matmul_precision(dtype)
