"""Every row of the table, against finite differences and against the reference device."""

import functools

import numpy as np
import pytest
from cases import CASES
from harness import evaluate, is_float, tensors, weighted

import shapegrad as sg
from shapegrad import nn
from shapegrad._backends.cpu import CPU
from shapegrad._core.context import Interpreter

every_case = pytest.mark.parametrize("case", CASES, ids=repr)
DIFFERENTIABLE = [case for case in CASES if is_float(case(*tensors(case.arrays())))]
TOLERANCES = {sg.f32: {"rtol": 2e-5, "atol": 2e-5}, sg.f64: {"rtol": 1e-11, "atol": 1e-11}}


def finite_differences(scalar, arrays, step=1e-6):
    """The gradient of `scalar(arrays)` for each float array, by central differences."""
    for position, array in enumerate(arrays):
        if array.dtype.kind != "f":
            continue
        grad = np.zeros(array.shape)
        for index in np.ndindex(array.shape):
            for sign in (1, -1):
                moved = array.copy()
                moved[index] += sign * step
                grad[index] += sign * scalar([*arrays[:position], moved, *arrays[position + 1 :]])
        yield grad / (2 * step)


def value_and_slopes(function, arrays):
    def scalar(values):
        return weighted(function(*(x.trace() for x in tensors(values)))).item()

    return [evaluate(function, tensors(arrays))[0], *finite_differences(scalar, arrays)]


@functools.cache
def slopes_of(case):
    return value_and_slopes(case, case.arrays())


def check_gradients(function, arrays, device, expected=None):
    """Every device answers to the CPU's value, and to its finite differences."""
    found = evaluate(function, tensors(arrays, device=device))
    for actual, wanted in zip(found, expected or value_and_slopes(function, arrays), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-6, atol=1e-6, strict=True)


def assert_all_close(actual, expected, dtype):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, **TOLERANCES[dtype], strict=True)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=repr)
def test_gradients_match_finite_differences(case, device):
    check_gradients(case, case.arrays(), device, slopes_of(case))


def first_derivatives(case, *inputs):
    # Squaring makes the gradient that enters the operation depend on the inputs too.
    grads = weighted(case(*inputs).square()).backward(create_graph=True)
    return sum(weighted(grads.traced(x)) for x in inputs if x in grads)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=repr)
def test_second_derivatives_match_finite_differences_along_random_directions(case):
    """Each direction moves all the elements of one input, so an error in any of them shows."""
    function, arrays = functools.partial(first_derivatives, case), case.arrays()
    _, *grads = evaluate(function, tensors(arrays))
    floats = [at for at, x in enumerate(arrays) if x.dtype.kind == "f"]
    for at, grad in zip(floats, grads, strict=True):
        direction = np.random.default_rng(at).uniform(-1, 1, grad.shape)

        def moved(distance, at=at, direction=direction):
            inputs = [*arrays[:at], arrays[at] + distance[0] * direction, *arrays[at + 1 :]]
            return weighted(function(*(x.trace() for x in tensors(inputs)))).item()

        (slope,) = finite_differences(moved, [np.zeros(())])
        np.testing.assert_allclose((grad * direction).sum(), slope, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=repr)
def test_second_derivatives_match_finite_differences(case):
    check_gradients(functools.partial(first_derivatives, case), case.arrays(), sg.Cpu())


def test_the_check_rejects_a_wrong_gradient():
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_gradients(lambda x: x * x.detach(), [np.array([1.0, 2.0])], sg.Cpu())


@functools.cache
def on_reference(case, dtype):
    return evaluate(case, tensors(case.arrays(), dtype, sg.Reference()))


@every_case
@pytest.mark.parametrize("dtype", [sg.f32, sg.f64])
def test_cpu_matches_reference(case, dtype, isa):
    native = evaluate(case, tensors(case.arrays(), dtype, sg.Cpu()))
    assert_all_close(native, on_reference(case, dtype), dtype)


LAYOUTS = {
    "transposed": lambda x: x.T.copy().T,
    "stepped": lambda x: sg.stack([x, x], axis=-1)[..., 0],
    "flipped": lambda x: x.flip().copy().flip(),
    "broadcast": lambda x: x[:1].broadcast_to(x.shape) if x.ndim else x,
}


@every_case
def test_any_layout_matches_contiguous(case, device):
    for layout in LAYOUTS.values():
        inputs = [layout(x) for x in tensors(case.arrays(), sg.f32, device)]
        copies = [x.copy() for x in inputs]
        assert_all_close(evaluate(case, inputs), evaluate(case, copies), sg.f32)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=repr)
def test_other_dtypes_match_f64_or_are_refused(case, device):
    """On small whole numbers, every dtype that an operation takes has the same answer."""
    arrays = [np.minimum(np.ceil(abs(x)), 2) if x.dtype.kind == "f" else x for x in case.arrays()]
    for dtype in (sg.i64, sg.i32, sg.u8, sg.bool_, sg.f16, sg.bf16):
        inputs = tensors(arrays, dtype, device)
        try:
            out = case(*inputs)
        except sg.DTypeError as error:
            refusal = str(error)
        else:
            wide = [
                x.astype(sg.f64) if a.dtype.kind == "f" else x
                for x, a in zip(inputs, arrays, strict=True)
            ]
            expected = case(*wide).astype(sg.i64 if dtype is sg.u8 else sg.f64).astype(out.dtype)
            assert out.tolist() == expected.tolist(), dtype
            continue
        assert str(dtype) in refusal


def test_every_operator_has_a_row(monkeypatch):
    kinds = [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
    ]
    others = [
        "matmul",
        "neg",
        "pos",
        "abs",
        "invert",
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
        "getitem",
        "iter",
    ]
    unused = {f"__{name}__" for name in [*kinds, *(f"r{kind}" for kind in kinds), *others]}

    def watched(name, method):
        return lambda *args: (unused.discard(name), method(*args))[1]

    for name in list(unused):
        monkeypatch.setattr(sg.Tensor, name, watched(name, getattr(sg.Tensor, name)))
    for case in CASES:
        case(*tensors(case.arrays()))
    assert unused == set()


@pytest.fixture
def through_the_back_end():
    """With no interpreter, the extension calls the kernels that it has cached."""
    with Interpreter():
        yield


@pytest.mark.usefixtures("through_the_back_end")
def test_every_native_kernel_is_reached(monkeypatch):
    """A kernel is found by name, so a misspelt one would fall back to NumPy in silence."""
    reached = set()

    def watched(name, kernel):
        def call(*args):
            result = kernel(*args)
            if result is not None:
                reached.add(name)
            return result

        return call

    for name, kernel in CPU.native_kernels.items():
        monkeypatch.setitem(CPU.native_kernels, name, watched(name, kernel))
    for case in CASES:
        evaluate(case, tensors(case.arrays(), sg.f32))
    nn.BatchNorm1d(2)(nn.GRU(3, 3)(sg.ones((4, 2, 3)).trace())[0]).sum().backward()
    nn.GRUCell(3, 3)(sg.ones((2, 3)).trace()).sum().backward()
    nn.avg_pool2d(sg.ones((1, 40, 40)), 2)  # too large for the kernel that takes it whole
    nn.max_pool1d(sg.ones((1, 8)), 2)  # off the tape, where no places are needed
    nn.attention(*[sg.ones((1, 1, 1, 2))] * 3, cache=nn.KVCache(1, 1, 3, 2))
    sg.grad(sg.grad(sg.tanh))(sg.ones(()))
    w = nn.Parameter(sg.ones((2,)))
    for optimizer in (sg.optim.SGD, sg.optim.AdamW, sg.optim.RMSprop, sg.optim.Adagrad):
        grads = (w * w).sum().trace().backward()
        grads.clip_norm(1)
        optimizer([w]).step(grads)
    for length in (4, 4000):  # the gradient of a small table is dense, and that of a large one not
        table, ids = nn.Embedding(length, 2), sg.tensor([1, 3]).trace()
        sg.optim.SparseAdam(table).step(table(ids).sum().backward())
        (table(ids).sum() + (table.weight * 2).sum()).backward()
    of_compiler = {"fused_elementwise", "linear_chain", "conv_chain", "pass_messages", "identity"}
    rounded = {name for name in CPU.native_kernels if name.endswith("_bf16")}  # see test_precision
    assert set(CPU.native_kernels) - reached - rounded == of_compiler  # the compiler's
