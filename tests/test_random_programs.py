"""Random programs, with shared values, dead branches, views, and empty and size-1 axes."""

from unittest.mock import patch

import numpy as np
import pytest
from harness import upstream, weighted
from hypothesis import assume, given, note, settings, strategies as st
from programs import SMOOTH, Program

import shapegrad as sg
from shapegrad import nn


@st.composite
def programs(draw):
    """A program, the values that its loss reads, and how each `Float` input enters it."""
    random = draw(st.randoms(use_true_random=True))
    program = Program(random)
    for _ in range(draw(st.integers(3, 14))):
        program.extend(SMOOTH)
    assume(program.lines)
    outputs = [[*program.lines][-1], *random.sample([*program.lines], random.randint(0, 1))]
    floats = [name for name, x in program.inputs.items() if x.kind == "real"]
    roles = {name: random.choice(["traced", "traced", "parameter", "constant"]) for name in floats}
    assume(any(roles.get(name, "constant") != "constant" for name in program.ancestors(*outputs)))
    note("\n".join(f"{n} = {x}" for n, x in (program.inputs | program.lines).items()))
    return program, outputs, roles


def loss_of(drawn, arrays, device):
    """The loss, and the tensors that want a gradient."""
    program, outputs, roles = drawn
    inputs = {name: sg.tensor(array, device=device) for name, array in arrays.items()}
    for name, x in inputs.items():
        role = roles.get(name, "constant")
        inputs[name] = nn.Parameter(x) if role == "parameter" else x.trace(role == "traced")
    values = program.run(inputs)
    loss = sum(weighted(values[name].trace(False)) for name in outputs)
    return loss, {name: inputs[name] for name, role in roles.items() if role != "constant"}


def slope(scalar, arrays, name, step=1e-6):
    """By central differences, along one random direction."""
    direction = upstream(arrays[name].shape)[::-1] if arrays[name].ndim else 1.0
    above, below = (
        scalar(arrays | {name: np.asarray(arrays[name] + sign * step * direction)})
        for sign in (1, -1)
    )
    return direction, (above - below) / (2 * step)


@settings(max_examples=300)
@given(programs())
def test_gradients(drawn):
    program, outputs, _ = drawn
    (loss, wanted), (oracle, twins) = (
        loss_of(drawn, program.arrays, d) for d in (sg.Cpu(), sg.Reference())
    )
    grads, expected = loss.backward(), oracle.backward()
    np.testing.assert_allclose(loss.item(), oracle.item(), rtol=1e-11, atol=1e-11)

    reached = program.ancestors(*outputs) & set(wanted)
    assert {name for name, x in wanted.items() if x in grads} == reached
    assert len(grads) == len(reached)
    for name in reached:
        grad = grads[wanted[name]].numpy()
        np.testing.assert_allclose(grad, expected[twins[name]], rtol=1e-10, atol=1e-11, strict=True)
        direction, numeric = slope(
            lambda at: loss_of(drawn, at, sg.Cpu())[0].item(), program.arrays, name
        )
        np.testing.assert_allclose((grad * direction).sum(), numeric, rtol=1e-6, atol=1e-6)


@settings(max_examples=120)
@given(programs(), st.booleans())
def test_second_derivatives(drawn, is_checkpointed):
    program, *_ = drawn

    def of_gradients(arrays):
        with patch.object(
            program, "run", sg.checkpoint(program.run) if is_checkpointed else program.run
        ):
            loss, wanted = loss_of(drawn, arrays, sg.Cpu())
        grads = sg.gradient(loss.sin(), [*wanted.values()], create_graph=True)
        return sum(map(weighted, grads)), wanted

    total, wanted = of_gradients(program.arrays)
    for name, grad in zip(wanted, sg.gradient(total, [*wanted.values()]), strict=True):
        direction, numeric = slope(lambda at: of_gradients(at)[0].item(), program.arrays, name)
        np.testing.assert_allclose((grad.numpy() * direction).sum(), numeric, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_compiled(count):
    settings(max_examples=count)(given(programs())(check_compiled))()


def check_compiled(drawn):
    program, outputs, roles = drawn
    names = [*program.arrays]

    def f(*tensors):
        inputs = {
            n: x.trace(roles.get(n, "constant") != "constant")
            for n, x in zip(names, tensors, strict=True)
        }
        values = program.run(inputs)
        loss = sum(weighted(values[name].trace(False)) for name in outputs)
        wanted = [x for x in inputs.values() if x.requires_grad]
        return [*(values[name] for name in outputs), *sg.gradient(loss, wanted)]

    compiled = sg.compile(f)
    for scale in (1, 0.75):
        tensors = [
            sg.tensor(x * scale if x.dtype.kind == "f" else x) for x in program.arrays.values()
        ]
        try:
            actual = compiled(*tensors)
        except sg.CompileError as error:
            assume("x[mask]" not in str(error))
            raise
        for ours, theirs in zip(actual, f(*tensors), strict=True):
            np.testing.assert_allclose(ours.detach(), theirs.detach(), 1e-10, 1e-11, strict=True)
