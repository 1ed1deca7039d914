"""`items`, `+`, `*` and `/` on `Gradients`."""

import weakref

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim


def parameters(device):
    return [nn.Parameter(sg.tensor([x, 2 * x], device=device)) for x in (1.0, 2.0, 3.0)]


def listed(grads):
    return [grad.tolist() for _, grad in grads.items()]


@pytest.mark.parametrize("wrap", [lambda f: f, sg.compile], ids=["eager", "compiled"])
def test_arithmetic_leaves_its_operands_alone(wrap, device):
    a, b, c = parameters(device)

    @wrap
    def computed(scale):
        first, second = (a * b).sum().trace().backward(), (b * c).sum().trace().backward()
        return (
            first,
            second,
            first + second,
            np.float32(2) * first / 4,
            second * scale / (2 * scale),
        )

    computed(sg.tensor(1.0, dtype=sg.f64))
    first, second, total, halved, scaled = computed(sg.tensor(3.0, dtype=sg.f64))
    assert listed(total) == listed(sum([first, second])) == [[2, 4], [4, 8], [2, 4]]
    assert (listed(halved), listed(scaled)) == ([[1, 2], [0.5, 1]], [[1.5, 3], [1, 2]])
    (a + b + c).sum().trace().backward(into=total)
    total.clip_value(4)
    assert listed(total) == [[3, 4], [4, 4], [3, 4]]
    assert (listed(first), listed(second)) == ([[2, 4], [1, 2]], [[3, 6], [2, 4]])


def test_inputs_are_added_but_not_listed(device):
    (w, *_), x = parameters(device), sg.ones((2,), device=device)
    grads = (x.trace() * w).sum().backward()
    assert (grads + grads)[x].tolist() == [2, 4]
    assert [parameter is w for parameter, _ in grads.items()] == [True]


def test_gradients_keep_no_parameter_alive():
    a, b, _ = parameters(sg.Cpu())
    grads, gone = 2 * (a * b).sum().trace().backward(), weakref.ref(a)
    del a
    assert gone() is None
    assert listed(grads) == listed(grads + sg.Gradients()) == [[2, 4]]


def test_a_compiled_step_written_with_items(device):
    a, b, _ = parameters(device)

    @sg.compile
    def step():
        for parameter, grad in (a * b).sum().trace().backward().items():
            parameter.assign(parameter - grad)

    for _ in range(3):
        step()
    assert (a.tolist(), b.tolist(), step.captures) == ([-4, -8], [4, 8], 1)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("grads + 1", TypeError, r"grads \+ other: expected Gradients, got int"),
        ("1 + grads", TypeError, "expected Gradients, got int"),
        ("grads + w", TypeError, "expected Gradients, got Parameter"),
        ("grads * grads", sg.DTypeError, "expected a number or a tensor with no axes"),
        ("grads * w", sg.ShapeError, r"must have no axes, got \(2,\)"),
        ("grads / 0", ZeroDivisionError, "grads / number: the number is 0"),
    ],
)
def test_mistakes(source, error, message):
    w, *_ = parameters(sg.Cpu())
    with pytest.raises(error, match=message):
        eval(source, {"w": w, "grads": w.sum().trace().backward()})


def test_a_step_refuses_a_gradient_of_another_shape():
    a, b, _ = parameters(sg.Cpu())
    grads = (a * b).sum().trace().backward()
    grads._store.slots[b._id].value = sg.ones((5, 2))  # one for each example
    with pytest.raises(sg.ShapeError, match=r"SGD.step: .* has shape \(5, 2\), not \(2,\)"):
        optim.SGD([a, b]).step(grads * 2)
    assert a.tolist() == [1, 2]
