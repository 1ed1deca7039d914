"""Transforms nest in any order, and never confuse their variables."""

import functools
import importlib
import itertools
import random
import re
from typing import NamedTuple

import numpy as np
import pytest
from nested_programs import NestedProgram
from transform_oracles import IDENTITIES, FiniteDifferences, torch_names

import shapegrad as sg
from shapegrad import nn

TRANSFORMS = {name: getattr(sg, name) for name in FiniteDifferences().names()}


def _through_numpy(x):
    return sg.tensor(np.sin(x.numpy()), device=x.device)


# What a program may call besides the operations.
EXTRAS = {
    "sin": sg.custom_op(_through_numpy, lambda g, x: g * x.cos()),
    "tanh": sg.custom_op(sg.tanh, lambda g, out: g * (1 - out * out), reads="output"),
    "detached": lambda x: x * x.detach(),
    "dropout": lambda x: nn.dropout(x, 0.3),
}


class Model(nn.Module):
    """A program, with all its arguments but the first as parameters."""

    def __init__(self, main, inputs):
        self.main, self.weights = main, [nn.Parameter(sg.zeros_like(w)) for w in inputs[1:]]

    def __call__(self, x):
        return self.main(x, *self.weights)

    def assign(self, values):
        for weight, value in zip(self.weights, values, strict=True):
            weight.assign(value)


def gradients(grads, wanted):
    return [grads[x] if x in grads else sg.zeros_like(x) for x in wanted]


# The outermost levels. All but the first give the value, and then the gradient of each input.


def called(model, x, *weights):
    return [model.main(x, *weights)]


def on_a_tape(model, x, *weights):
    model.assign(weights)
    loss = model(x.trace())
    return [loss, *gradients(loss.backward(), [x, *model.weights])]


def with_traced_parameters(model, x, *weights):
    model.assign(weights)
    loss = model.main(x.trace(), *(w.trace() for w in model.weights))
    return [loss, *gradients(loss.backward(), [x, *model.weights])]


def with_grad_enabled(model, x, *weights):
    with sg.enable_grad():
        return on_a_tape(model, x, *weights)


def of_a_module(model, x, *weights):
    model.assign(weights)
    loss, (grads, of_x) = sg.value_and_grad(lambda pair: pair[0](pair[1]))((model, x))
    return [loss, of_x, *gradients(grads, model.weights)]


def of_a_module_alone(model, x, *weights):
    """The usual training step, for which the input is data."""
    model.assign(weights)
    loss, grads = sg.value_and_grad(lambda m, x: m(x) + 0 * m.weights[0].sum())(model, x)
    return [loss, None, *gradients(grads, model.weights)]


def with_other_parameters(model, x, *weights):
    named = dict(zip(dict(model.named_parameters()), weights, strict=True))
    both = sg.value_and_grad(lambda pair: nn.with_parameters(model, pair[1])(pair[0]))
    loss, (of_x, of_weights) = both((x, named))
    return [loss, of_x, *of_weights.values()]


TAPED = on_a_tape, with_traced_parameters, with_grad_enabled
# An untraced parameter can give a value off the tape, and so can a derivative at an untraced point.
# That must never go unnoticed, and what the message advises must then give the right numbers.
REMEDIES = {on_a_tape: with_traced_parameters, with_traced_parameters: with_grad_enabled}
ENTRIES = [*[called] * 5, *TAPED, of_a_module, of_a_module_alone, with_other_parameters]


class Trial(NamedTuple):
    program: NestedProgram
    entry: object
    is_compiled: bool


def trial_of(seed, extras=("sin", "tanh")):
    """An outermost level that takes a gradient counts among the 1 to 4."""
    rng = random.Random(f"trial {seed}")
    entry = rng.choice(ENTRIES)
    depth = rng.randint(1, 4 if entry is called else 3)
    program = NestedProgram(seed, depth, entry is not called, extras)
    return Trial(program, entry, rng.random() < 0.25)


def loaded(source, names):
    exec(source, names)
    return names["main"]


def actual(trial, device=None, transforms=TRANSFORMS):
    program, entry, is_compiled = trial
    names = {name: sg.tensor(x, device=device) for name, x in program.constants.items()}
    if entry is on_a_tape:  # where a parameter may not meet data that is off the tape
        names = {name: x.trace(requires_grad=False) for name, x in names.items()}
    names |= {"sg": sg, "nn": nn} | EXTRAS | transforms
    if entry in TAPED:  # outside other transforms, a compiled function refuses to join a tape
        names["compile"] = lambda f: f
    inputs = [sg.tensor(x, device=device) for x in program.inputs]
    run = functools.partial(entry, Model(loaded(program.source, names), inputs))
    try:
        if is_compiled:
            run = sg.compile(run)
            run(*(x.cos() for x in inputs))
        sg.seed(0)
        results = run(*inputs)
        if is_compiled:
            assert run.captures == 1
            assert run.explain(*inputs).splitlines()[-1].startswith("It is replayed")
        return [x if x is None else x.detach().numpy() for x in results]
    except (sg.TapeError, sg.ShapegradWarning) as error:
        if entry not in REMEDIES or not re.search("would be lost|trains nothing", str(error)):
            raise
    return actual(trial._replace(entry=REMEDIES[entry]), device, transforms)


def expected(trial, source, tensor, names):
    constants = {name: tensor(x) for name, x in trial.program.constants.items()}
    main, inputs = loaded(source, constants | names), tuple(map(tensor, trial.program.inputs))
    if trial.entry is called:
        return [main(*inputs).numpy()]
    value, grads = names["value_and_grad"](lambda inputs: main(*inputs))(inputs)
    return [x.numpy() for x in (value, *grads)]


def by_finite_differences(trial):
    names = {"sg": sg, "nn": nn, "sin": sg.sin, "tanh": sg.tanh} | FiniteDifferences().names()
    return expected(trial, trial.program.source, sg.tensor, names)


def by_torch(trial, torch):
    """`None` where PyTorch has no answer, or is known to have a wrong one."""
    if re.search(r"scatter_reduce\([^\n]*'prod'", trial.program.torch):
        return None  # its higher derivatives differ from finite differences
    names = torch_names(torch) | EXTRAS | {"sin": torch.sin, "tanh": torch.tanh}
    # Higher derivatives through its `solve` can differ from those through its own `inv`.
    source = trial.program.torch.replace("torch.linalg.solve(", "solve(")
    names["solve"] = lambda a, b: torch.linalg.inv(a) @ b
    try:
        # The fused attention has no second derivative.
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            results = expected(trial, source, torch.tensor, names)
    except (RuntimeError, UserWarning):  # a few of its rules fail, such as mse_loss's for vmap
        return None
    # Its higher derivatives are NaN at a zero in `cumprod`, for one.
    return results if all(np.isfinite(x).all() for x in results) else None


def assert_agree(trial, found, wanted, tolerance):
    source = f"{trial.entry.__name__}, {trial.is_compiled=}:\n{trial.program.source}"
    for ours, theirs in zip(found, wanted, strict=True):
        if ours is not None:
            assert np.isfinite(theirs).all(), source
            np.testing.assert_allclose(
                ours, theirs, tolerance, tolerance, err_msg=source, strict=True
            )


def check_by_finite_differences(trial, device=None):
    assert_agree(trial, actual(trial, device), by_finite_differences(trial), 1e-6)


def short_trial(seed, **settings):
    """The few long programs would take most of the time."""
    trials = (trial_of(x, **settings) for x in itertools.count(seed, 10_000))
    return next(x for x in trials if x.program.source.count("\n") < 28)


@pytest.mark.parametrize("seed", range(70))
def test_a_program_agrees_with_finite_differences_and_loops(seed):
    check_by_finite_differences(short_trial(seed))


@pytest.mark.parametrize("seed", range(70, 78))
def test_a_program_agrees_with_them_on_each_device(seed, device):
    check_by_finite_differences(short_trial(seed), device)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 400))
def test_a_program_of_any_length_agrees_with_them(seed):
    check_by_finite_differences(trial_of(seed))


@pytest.mark.parametrize(
    ("count", "draw"), [(25, short_trial), pytest.param(1000, trial_of, marks=pytest.mark.slow)]
)
def test_compile_and_checkpoint_change_no_random_draw(count, draw):
    for seed in range(count):
        trial = draw(seed, extras=["dropout"])
        eager = actual(trial._replace(is_compiled=False), transforms=TRANSFORMS | IDENTITIES)
        assert_agree(trial, actual(trial), eager, 1e-9)


@pytest.mark.filterwarnings(
    "ignore:reduction. 'mean' divides the total loss",
    "ignore:There is a performance drop",
    "ignore:`torch.jit.script` is deprecated",
    # A random function may really read a parameter, and not the argument that stands for it.
    "ignore:.*because the function reads the parameter itself",
)
@pytest.mark.parametrize(
    "first",
    [
        pytest.param(first, marks=pytest.mark.torch if first < 1300 else pytest.mark.slow)
        for first in range(1000, 5000, 100)
    ],
)
def test_a_hundred_programs_agree_with_torch_func(first):
    torch, refused = importlib.import_module("torch"), []
    for seed in range(first, first + 100):
        # Finite differences would see through `detach`, so only this test can have it.
        trial = trial_of(seed, ["sin", "tanh", "detached"])
        if (wanted := by_torch(trial, torch)) is None:
            refused.append(seed)
            check_by_finite_differences(trial_of(seed))
        else:
            assert_agree(trial, actual(trial), wanted, 1e-9)
    assert len(refused) <= 5


@pytest.mark.slow
def test_the_programs_nest_each_transform_directly_in_each():
    nestings = [trial_of(seed).program.nesting for seed in range(1000, 5000)]
    pairs = {pair for nesting in nestings for pair in itertools.pairwise(nesting)}
    assert set(itertools.product(TRANSFORMS, repeat=2)) - pairs == set()


# Perturbation confusion, after Siskind and Pearlmutter.


def number(value):
    return sg.tensor(value, dtype=sg.f64)


MODES = {
    "jvp": lambda f: lambda x: sg.jvp(f, (x,), (sg.ones_like(x),))[1],
    "grad": sg.grad,
    "vjp": lambda f: lambda x: sg.vjp(f, x)[1](sg.ones_like(x))[0],
    "jacobian": sg.jacobian,
}

# `outer` and `inner` each take the derivative of a function from a number to a number.
CONFUSIONS = {
    # If the inner derivative also followed x, it would be 2.
    "outer(lambda x: x * inner(lambda y: x + y)(number(1)))(number(1))": 1,
    "outer(lambda x: x * inner(lambda y: x * y)(number(2)))(number(3))": 6,
    # The inner variable starts as the outer one, but is another.
    "outer(lambda x: x * inner(lambda y: x + y)(x))(number(3))": 1,
    "outer(lambda x: inner(lambda y: x * y * y)(x))(number(3))": 12,
    "outer(lambda x: x * inner(lambda y: x)(x))(number(3))": 0,
    "outer(lambda x: x * inner(lambda y: y)(x))(number(3))": 1,
    # Both start from one tensor, which the functions also read as a constant.
    "(lambda c: outer(lambda x: inner(lambda y: x * y * y * c)(c))(c))(number(3))": 18,
    # A derivative is made once, and is then active twice at the same time.
    "(lambda d: outer(lambda x: d(x) * d(x * x))(number(2)))(inner(lambda y: y**3))": 1728,
    "outer(lambda x: inner(lambda y: outer(lambda z: x * y * z * z)(x * y))(x))(number(2))": 48,
}


@pytest.mark.parametrize("source", CONFUSIONS)
@pytest.mark.parametrize("inner", MODES)
@pytest.mark.parametrize("outer", MODES)
def test_nested_derivatives_keep_their_variables_apart(outer, inner, source):
    names = {"outer": MODES[outer], "inner": MODES[inner], "number": number}
    assert eval(source, names).item() == CONFUSIONS[source]


@pytest.mark.parametrize("mode", MODES)
def test_one_derivative_may_call_itself(mode):
    """Each call must have a variable of its own, though the function object is the same."""

    def f(x):
        around.append(x)
        return x * slope(x) if len(around) == 1 else around[0] * x * x

    around, slope = [], MODES[mode](f)
    assert slope(number(2)).item() == 24  # of x * 2 x²


@pytest.mark.parametrize("mode", MODES)
def test_a_pullback_that_has_left_its_call_is_differentiated(mode):
    _, pullback = sg.vjp(lambda y: y**3, number(2))
    assert MODES[mode](lambda g: pullback(g * pullback(g)[0])[0])(number(1)).item() == 288


@pytest.mark.parametrize("mode", MODES)
def test_a_derivative_that_calls_an_older_pullback_is_a_plain_constant(mode):
    _, pullback = sg.vjp(lambda y: y**3, number(2))
    slope = MODES[mode](lambda g: pullback(g)[0])(number(1))
    assert sg.grad(lambda x: x * slope)(number(5)).item() == 12
