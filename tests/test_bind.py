"""What every operation gets from `bind`: its two forms, abstract evaluation, several outputs."""

import gc
import weakref

import numpy as np
import pytest
from cases import CASES, LAYER_CASES
from harness import evaluate, is_float, tensors

import shapegrad as sg
from shapegrad import nn
from shapegrad._backends.backend import Kernel
from shapegrad._core import bind as binding, tape
from shapegrad._core.abstract import abstract_tensor, evaluate_abstractly, is_abstract
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.context import Interpreter
from shapegrad._core.primitive import Primitive
from shapegrad._core.value import Value
from shapegrad._rules.symbols import DYN, named

every_case = pytest.mark.parametrize("case", CASES, ids=repr)


def described(out):
    """A result and its tape, with ids counted in the order in which they appear."""
    numbers = {}

    def counted(keys):
        return [numbers.setdefault(key, len(numbers)) for key in keys]

    def form(spec):
        return spec.shape, spec.dtype, spec.backend.name

    nodes = [
        (
            (node.name, node.is_reusable, node.recompute is None),
            [counted(x) for x in (node.parents, [node], node.inputs, node.outputs, node.versions)],
            [(counted([id]), form(spec), status) for id, spec, status in node.operands],
            list(map(form, node.results)),
        )
        for node in tape.ancestors(out._node)
    ]
    return form(out._spec), out._status, nodes


ROLES = {
    "data": lambda x: x,
    "traced": lambda x: x.trace(),
    "parameter": lambda x: nn.Parameter(x) if is_float(x) else x,
}


def outcome(case, inputs):
    try:
        out = case(*inputs)
    except sg.TapeError as error:
        return str(error)
    return described(out), out._is_view, out._version is None, out._array.tobytes()


@every_case
def test_the_extension_binds_and_records_as_python_does(case):
    first, *rest = tensors(case.arrays())
    mixes = [[one(first), *map(other, rest)] for one in ROLES.values() for other in ROLES.values()]
    native = [outcome(case, inputs) for inputs in mixes]
    with Interpreter():
        assert [outcome(case, inputs) for inputs in mixes] == native


def test_under_an_interpreter_it_is_python_that_records(monkeypatch):
    """Otherwise the test above would compare the extension with itself."""
    names, x = [], sg.ones((2,)).trace()
    monkeypatch.setattr(binding, "record", lambda call, *_: names.append(call.name))
    x.exp()
    with Interpreter():
        x.sin()
    assert names == ["sin"]


@pytest.mark.parametrize("apply", [bind, binding._bind], ids=["native", "python"])
def test_the_checks_run_once_for_parameters_that_mean_the_same(apply):
    seen = []

    def infer(op, x, *, p):
        seen.append(p)
        return x

    keep, x = Primitive("keep", infer, Kernel("keep", lambda xp, x, p: x.copy())), sg.ones((2,))
    values = [1, True, 1.0, 0.0, -0.0, "1", (1,), [1], (True,), slice(1), slice(1, None), None, ...]
    for p in values * 2:
        apply(keep, x, p=p)
    assert list(map(repr, seen)) == list(map(repr, values))
    apply(keep, sg.ones((3,)), p=1)
    assert len(seen) == len(values) + 1


@every_case
def test_only_a_view_shares_memory_with_an_input(case, device):
    """A gradient that is no view is added to in place, so a false claim would corrupt another."""

    class Watcher(Interpreter):
        def process(self, call, inputs):
            result = super().process(call, inputs)
            for out in result if isinstance(result, tuple) else [result]:
                for x in inputs:
                    is_near = isinstance(x, Value) and x._spec.backend is call.backend
                    if is_near and out._array is not None and not out._is_view:
                        assert not call.backend.xp.may_share_memory(out._array, x._array), call.name
            return result

    with Watcher():
        evaluate(case, tensors(case.arrays(), device=device))


def without_data(x):
    return abstract_tensor(x._spec)


@pytest.mark.parametrize("case", [x for x in CASES + LAYER_CASES if not x.static], ids=repr)
def test_abstract_evaluation_gives_the_run_time_result_without_data(case):
    inputs = tensors(case.arrays(), sg.f32)
    real = case(*(x.trace() for x in inputs))
    outcomes = evaluate_abstractly(lambda: case(*(without_data(x).trace() for x in inputs)))
    (out,) = outcomes.results
    assert is_abstract(out)
    assert described(out) == described(real)


def test_a_model_runs_on_symbolic_and_unknown_sizes():
    batch, like = named("Batch", 0), sg.zeros(())._spec
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Flatten())

    def outcomes(*shape):
        return evaluate_abstractly(lambda: model(abstract_tensor(like.with_shape(shape))).shape)

    assert outcomes(batch, 1, 10, 8).results == [(batch, 48)]
    assert outcomes(batch, 1, DYN, 8).results == [(batch, DYN)]
    assert "Conv2d: expected 1 input channel" in str(outcomes(batch, 3, 10, 8).mistake())
    assert model[1].num_batches_tracked.item() == 0


def _sine_and_cosine_vjp(grads, x):
    slopes = x.cos(), -x.sin()
    return sum(g * slope for g, slope in zip(grads, slopes, strict=True) if g is not None)


SINE_AND_COSINE = Primitive(
    "sine_and_cosine",
    lambda op, x: [x, x],
    Kernel("sine_and_cosine", lambda xp, x: (xp.sin(x), xp.cos(x))),
    [_sine_and_cosine_vjp],
)


@pytest.mark.parametrize("use", [lambda s, c: s, lambda s, c: c, lambda s, c: s * c.exp()])
def test_several_outputs_each_have_a_gradient(use, device):
    def ours(x):
        return use(*bind_several(SINE_AND_COSINE, x)).sum()

    def composed(x):
        return use(x.sin(), x.cos()).sum()

    def second(f):
        return sg.grad(lambda x: sg.grad(f)(x).square().sum())

    x = sg.randn((5,), sg.f64, device)
    for derivative in (sg.grad, second, lambda f: sg.compile(sg.grad(f))):
        np.testing.assert_allclose(derivative(ours)(x).numpy(), derivative(composed)(x).numpy())


def test_a_cycle_through_a_tensor_is_collected():
    """The extension makes tensors and nodes itself, and must leave them to the collector."""

    class Holder:
        pass

    holder = Holder()
    y, own_tape = (sg.ones((2,)).trace() * 2).split_tape()
    own_tape = own_tape.add_backward_op("hold", lambda grads, holder=holder: None)
    holder.result = y.put_tape(own_tape).exp().sum()
    alive = weakref.ref(holder)
    del holder, y, own_tape
    gc.collect()
    assert alive() is None
