"""Complex numbers: in every row of the tables that takes them, and at their edges."""

import copy
import math

import numpy as np
import pytest
from cases import CASES

import shapegrad as sg
from shapegrad import nn

Z = [3 + 4j, -1j, 0j]


def draw(shape, seed):
    rng = np.random.default_rng(seed)
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def arrays_of(case):
    """Near the row's own inputs, and off the real axis."""
    return [
        np.asarray(x + 0.3j * draw(x.shape, at).real) if x.dtype.kind == "f" else x
        for at, x in enumerate(case.arrays())
    ]


def tensors(arrays, dtype=sg.c128, device=None):
    return [
        sg.tensor(x, dtype=dtype if x.dtype.kind == "c" else None, device=device) for x in arrays
    ]


def is_complex(x):
    return issubclass(x.dtype, sg.Complex)


def takes_complex(case):
    """Whatever does not take them must say so."""
    inputs = tensors(arrays_of(case))
    try:
        out = case(*inputs)
    except sg.DTypeError as error:
        if "c128" not in str(error):
            raise
        return False
    return any(map(is_complex, inputs)) and issubclass(out.dtype, sg.Float | sg.Complex)


def loss_of(case):
    def loss(*inputs):
        out = case(*inputs)
        weights = sg.tensor(draw(out.shape, 9), device=out.device)
        return (out.astype(sg.c128) * weights).real.sum()

    return loss


def with_gradients(function):
    def run(*inputs):
        traced = [x.trace() for x in inputs]
        loss = function(*traced)
        return [loss.detach(), *sg.gradient(loss, [x for x in traced if is_complex(x)])]

    return run


def gradient_loss(function):
    def loss(*inputs):
        value = function(*inputs)
        grads = sg.gradient(value * value, [x for x in inputs if is_complex(x)], create_graph=True)
        return sum((g * sg.tensor(draw(g.shape, 3))).real.sum() for g in grads)

    return loss


def slope(function, arrays, directions, step=1e-6):
    def at(distance):
        moved = [
            x if t is None else np.asarray(x + distance * t)
            for x, t in zip(arrays, directions, strict=True)
        ]
        return function(*(x.trace() for x in tensors(moved))).item()

    return (at(step) - at(-step)) / (2 * step)


def assert_all_close(actual, expected, tolerance):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


ROWS = [case for case in CASES if takes_complex(case)]


@pytest.mark.parametrize("case", ROWS, ids=repr)
def test_derivatives_follow_the_convention_and_agree_on_every_device(case):
    """The change of a loss along `t` is the real part of `conj(gradient) * t`."""
    arrays, loss = arrays_of(case), loss_of(case)
    directions = [
        draw(x.shape, 5 + at) if x.dtype.kind == "c" else None for at, x in enumerate(arrays)
    ]
    moved = [t for t in directions if t is not None]
    for function in (gradient_loss(loss), loss):
        expected = with_gradients(function)(*tensors(arrays))
        change = sum(np.vdot(g, t).real for g, t in zip(expected[1:], moved, strict=True))
        assert change == pytest.approx(slope(function, arrays, directions), rel=1e-5, abs=1e-6)
    tangents = [None if t is None else sg.tensor(t) for t in directions]
    assert sg.jvp(loss, tuple(tensors(arrays)), tangents)[1].item() == pytest.approx(change)

    for device in (sg.Cpu(), sg.Reference(), sg.Cuda()):
        found = with_gradients(loss)(*tensors(arrays, sg.c64, device))
        assert_all_close(found, expected, 2e-4)


@pytest.mark.parametrize("case", [x for x in ROWS if not x.static][::3], ids=repr)
def test_compile_and_vmap(case):
    function, inputs = with_gradients(loss_of(case)), tensors(arrays_of(case), sg.c64)
    compiled, expected = sg.compile(function), function(*inputs)
    for _ in range(2):
        assert_all_close(compiled(*inputs), expected, 1e-4)
    batch = [sg.stack([x * 2 if is_complex(x) else x, x]) for x in inputs]
    assert_all_close([x[1] for x in sg.vmap(function)(*batch)], expected, 1e-4)


def test_the_rows_that_take_them_include_arithmetic_products_and_movement():
    sources = " ".join(case.source for case in ROWS)
    for part in ("a / b", "a ** b", "a @ b", "einsum", "concat", "sum(", "mean(", "fft(", "gather"):
        assert part in sources


@pytest.mark.parametrize(
    "shapes", [[(70, 300)] * 2, [(40, 1, 600), (1, 3, 1)], [(1, 1), (3, 5000)]]
)
def test_large_arithmetic_matches_numpy(shapes, threads):
    threads(3)
    a, b = (np.asarray(draw(shape, at), np.complex64) for at, shape in enumerate(shapes))
    for left, right in [(a, b), (a, b.real), (a.real, b), (a, 2), (1j, b.real), (a.T, b.T)]:
        arrays = {"x": left, "y": right}
        given = {k: sg.tensor(x) if hasattr(x, "dtype") else x for k, x in arrays.items()}
        for source in ("x + y", "x - y", "x * y", "x / y", "(x * y).conj().sum(0)"):
            found, expected = eval(source, given), eval(source, arrays)
            assert found.dtype is sg.c64
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_a_real_operand_gets_a_real_gradient(device):
    x, z = sg.tensor([2.0, 3.0], device=device), sg.tensor([1 + 2j, 3j], device=device)
    grads = (x.trace() * z.trace()).imag.sum().backward()
    assert (grads[x].tolist(), grads[z].tolist()) == ([2, 3], [2j, 3j])
    assert sg.jvp(lambda x: x + z, (x,), (x,))[1].tolist() == [2 + 0j, 3 + 0j]
    assert sg.jvp(lambda x: sg.exp(1j * x), (x * 0,), (x,))[1].tolist() == [2j, 3j]


@pytest.mark.parametrize("source", ["x ** z", "x ** (1 + 2j) * z", "(-2) ** z * x"])
def test_a_negative_real_base_has_the_derivatives_of_a_complex_one(source):
    x, z = sg.tensor([-1.5, 2.0]), sg.tensor([0.5 - 0.3j, 1j])
    assert sg.gradcheck(eval(f"lambda x, z: {source}"), x, z, order=2)


@pytest.mark.parametrize("source", ["(z + 0).angle()", "(z * 1).imag"])
def test_compile_keeps_what_is_neutral_only_for_real_numbers(source):
    function, z = eval(f"lambda z: {source}"), sg.tensor([complex(-1, -0.0), math.inf])
    compiled = sg.compile(function)
    for _ in range(2):
        np.testing.assert_array_equal(compiled(z), function(z))


def test_parts_and_their_gradients_at_zero(device):
    z = sg.tensor(Z, device=device)
    assert (z.dtype, z.real.dtype, abs(z).dtype, z.angle().dtype) == (sg.c64, *[sg.f32] * 3)
    assert (z.real.tolist(), z.imag.tolist(), z.abs().tolist()) == (
        [3, 0, 0],
        [4, -1, 0],
        [5, 1, 0],
    )
    np.testing.assert_allclose(sg.grad(lambda z: z.abs().sum())(z), [0.6 + 0.8j, -1j, 0])
    np.testing.assert_allclose(sg.grad(lambda z: z.angle().sum())(z), [-0.16 + 0.12j, 1, 0], 1e-6)
    assert sg.complex(z.real, math.inf)[0].item() == complex(3, math.inf)
    assert (z == -1j).tolist() == [False, True, False]
    assert complex(z[0]) == 3 + 4j


def test_a_real_tensor_is_its_own_real_part():
    x = sg.tensor([-2.0, 1.0])
    assert x.real.tolist() == x.conj().tolist() == [-2, 1]
    assert x.imag.tolist() == [0, 0]
    assert x.angle().tolist() == pytest.approx([math.pi, 0])
    assert (x == 1 + 1j).tolist() == [False, False]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("z.astype(sg.f32)", r"astype: f32 would drop the imaginary part of c64: take its \.real"),
        ("sg.tensor([1j], dtype=sg.f64)", "tensor: f64 would drop the imaginary part"),
        ("float(z[0])", "float: f64 would drop the imaginary part"),
        ("z.trace().sum().backward()", r"backward: needs a Float loss, got c64: take its \.real"),
        ("sg.jacobian(lambda x: x * 1j)(z.real)", "jacobian: needs a Float result, got c64"),
        ("z < z", "lt: needs a Float or Int or Bool tensor, got c64"),
        ("z.max()", "max: needs a"),
        ("z * z.real.astype(sg.f64)", "mul: dtypes differ, c64 and f64"),
        ("sg.arange(3) * 1j", "mul: a complex scalar does not fit a tensor of i64"),
        ("sg.full_like(z.real, 1j)", "full_like: a complex scalar does not fit a tensor of f32"),
        ("z.real.maximum(1j)", "maximum: needs a"),
        ("z @ z.real", "matmul: dtypes differ, c64 and f32"),
        ("sg.complex(z, z)", "complex: needs a Float tensor, got c64"),
        ("nn.Parameter(z)", r"Parameter: .* join them with sg\.complex"),
    ],
)
def test_nothing_drops_an_imaginary_part(source, message):
    with pytest.raises(sg.DTypeError, match=message):
        eval(source, {"sg": sg, "nn": nn, "z": sg.tensor(Z)})


def test_memory_that_is_aligned_only_as_its_parts_are():
    parts = np.arange(9, dtype=np.float32)
    z = sg.from_dlpack(parts[1:].view(np.complex64))
    assert (z * 1j).tolist() == [-2 + 1j, -4 + 3j, -6 + 5j, -8 + 7j]
    compiled = sg.compile(lambda z: z * 1j)
    assert compiled(z).tolist() == compiled(z).tolist() == (z * 1j).tolist()


class Rotary(nn.Module):
    def __init__(self, turns, dtype=sg.c64):
        self.phases = nn.Buffer(sg.exp(1j * sg.arange(3.0) * turns).astype(dtype))
        self.scale = nn.Parameter(sg.ones((3,)))


@pytest.mark.parametrize(("suffix", "dtype"), [("safetensors", sg.c64), ("npz", sg.c128)])
def test_a_buffer_is_saved_and_loaded(tmp_path, suffix, dtype):
    saved, loaded = Rotary(1, dtype), Rotary(2, dtype)
    sg.save(tmp_path / f"model.{suffix}", saved)
    sg.load(tmp_path / f"model.{suffix}", loaded)
    assert loaded.phases.tolist() == saved.phases.tolist() == copy.deepcopy(saved).phases.tolist()


def test_safetensors_has_no_c128(tmp_path):
    with pytest.raises(sg.CheckpointError, match=r"phases is c128, .*\.npz"):
        sg.save(tmp_path / "model.safetensors", Rotary(1, sg.c128))


def test_gradcheck_moves_both_parts():
    z = sg.tensor([1 + 2j, -0.5j])
    assert sg.gradcheck(lambda z: (z * z).exp(), z, order=2)
    with pytest.raises(sg.GradcheckError):
        sg.gradcheck(lambda z: sg.complex(z.real, z.imag.detach()), z)
