"""Every row of the table, against finite differences and against the reference device."""

import re

import numpy as np
import pytest
from cases import CASES, evaluate, is_float, tensors, weighted

import shapegrad as sg
from shapegrad import nn
from shapegrad._backends.cpu import CPU
from shapegrad._tensor import functions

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


def check_gradients(function, arrays, device):
    def scalar(values):
        return weighted(function(*(x.trace() for x in tensors(values, device=device)))).item()

    _, *grads = evaluate(function, tensors(arrays, device=device))
    for actual, expected in zip(grads, finite_differences(scalar, arrays), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6, strict=True)


def assert_all_close(actual, expected, dtype):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, **TOLERANCES[dtype], strict=True)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=repr)
def test_gradients_match_finite_differences(case, device):
    check_gradients(case, case.arrays(), device)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=repr)
def test_second_derivatives_match_finite_differences(case):
    def first_derivatives(*inputs):
        # Squaring makes the gradient that enters the operation depend on the inputs too.
        grads = weighted(case(*inputs).square()).backward(create_graph=True)
        return sum(weighted(grads.traced(x)) for x in inputs if x in grads)

    check_gradients(first_derivatives, case.arrays(), sg.Cpu())


def test_the_check_rejects_a_wrong_gradient():
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_gradients(lambda x: x * x.detach(), [np.array([1.0, 2.0])], sg.Cpu())


@every_case
@pytest.mark.parametrize("dtype", [sg.f32, sg.f64])
def test_cpu_matches_reference(case, dtype, isa):
    native, reference = (
        evaluate(case, tensors(case.arrays(), dtype, device))
        for device in (sg.Cpu(), sg.Reference())
    )
    assert_all_close(native, reference, dtype)


@every_case
def test_strided_input_matches_contiguous(case, device):
    def on_transposed(*inputs):
        return case(*(x.T.copy().T for x in inputs))

    inputs = tensors(case.arrays(), sg.f32, device)
    assert_all_close(evaluate(on_transposed, inputs), evaluate(case, inputs), sg.f32)


def test_every_public_operation_has_a_row():
    names = [
        name
        for name in sg.__all__
        if getattr(getattr(sg, name), "__module__", "") == functions.__name__
    ]
    names += [name for name in nn.__all__ if name.islower()]
    written = set(re.findall(r"(\w+)\(", " ".join(case.source for case in CASES)))
    assert len(names) > 30
    assert set(names) - written == set()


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

    for name, kernel in CPU.tuned.items():
        monkeypatch.setitem(CPU.tuned, name, watched(name, kernel))
    for case in CASES:
        evaluate(case, tensors(case.arrays(), sg.f32))
    w = nn.Parameter(sg.ones((2,)))
    for optimizer in (sg.optim.SGD, sg.optim.AdamW):
        optimizer([w]).step((w * w).sum().trace().backward())
    assert reached == set(CPU.tuned)
