"""A gradient exists only once the backward pass reaches its tensor, and only while it is needed."""

import gc
import sys
import tracemalloc
import weakref

import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad._backends.backend import Backend
from shapegrad._core.context import Interpreter
from shapegrad._core.gradients import Slot

MB = 2**20
SHAPE = (512, 512)  # a megabyte of f32


@pytest.fixture
def memory():
    """Bytes in use and their peak, measured without the library's own counters or the collector."""
    gc.disable()
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()
    gc.enable()


@pytest.fixture
def kernels(monkeypatch):
    """The name of each kernel that runs."""
    names, run = [], Backend.run

    def watched(self, kernel, *args):
        result = run(self, kernel, *args)
        if result is not None:
            names.append(kernel.name)
        return result

    monkeypatch.setattr(Backend, "run", watched)
    with Interpreter():  # without one, the extension calls the kernels itself
        yield names


def test_the_forward_pass_allocates_no_gradient(device, memory, monkeypatch):
    slots, create = [], Slot.__init__
    monkeypatch.setattr(Slot, "__init__", lambda *a, **k: (slots.append(1), create(*a, **k))[1])
    layer, x = nn.Linear(512, 512, device=device), sg.ones(SHAPE, device=device)

    before = memory()[0]
    loss = layer(x.trace()).sum()
    assert not slots
    assert memory()[0] - before < MB / 10
    grads = loss.backward()
    assert len(slots) == grads.stats.allocations + 1
    assert memory()[0] - before > 2 * MB


def test_an_unread_head_gets_nothing(device, memory):
    trunk, used, unused = (nn.Linear(512, n, device=device) for n in (512, 2, 8192))
    features = trunk(sg.ones((4, 512), device=device).trace(requires_grad=False))
    loss, _ = used(features).sum(), unused(features)

    tracemalloc.reset_peak()
    before = memory()[0]
    grads = loss.backward()
    assert memory()[1] - before < 1.2 * MB  # the trunk's weight; the unused head's is 16
    assert [p in grads for m in (trunk, used, unused) for p in m.parameters()] == [1, 1, 1, 1, 0, 0]
    assert grads.stats.allocations == 4 + 2


def test_a_constant_and_a_frozen_parameter_get_nothing(device):
    x, constant = sg.ones((3,), device=device), sg.ones((3,), device=device)
    frozen = nn.Parameter(constant, requires_grad=False)
    grads = (x.trace() * constant * frozen).sum().backward()
    assert (x in grads, grads.get(constant), grads.get(frozen)) == (True, None, None)
    assert (len(grads), grads.stats.allocations) == (1, 3)


def test_an_unreached_closure_runs_no_kernel(kernels):
    x = sg.ones((3,)).trace()
    gate = x.tanh() > 0  # on the loss's tape, but no gradient passes a comparison
    loss = sg.where(gate, x.sigmoid(), 0).sum()
    assert loss.tape.names() == ["tanh", "sigmoid", "where", "sum"]

    stats = loss.backward().stats
    assert "sigmoid_backward" in kernels
    assert "tanh_backward" not in kernels
    assert (stats.ops_run, stats.ops_skipped) == (3, 1)


def test_wrt_prunes_the_work_that_does_not_lead_there(kernels):
    first, second, x = nn.Linear(3, 3), nn.Linear(3, 3), sg.ones((2, 3))
    loss = second(first(x.trace()).tanh()).sum()
    kernels.clear()
    grads = loss.backward(wrt=second)
    assert kernels[kernels.index("broadcast_to") + 1 :] == ["linear_weight_backward", "sum"]
    assert (len(grads), grads.stats.ops_run, grads.stats.ops_skipped) == (2, 2, 2)


def test_intermediate_gradients_are_freed_during_the_pass(device, memory):
    h = sg.ones(SHAPE, device=device).trace()
    for _ in range(50):
        h = h * 1.01
    loss = h.sum()

    tracemalloc.reset_peak()
    before = memory()[0]
    stats = loss.backward().stats
    assert memory()[1] - before < 2.5 * MB
    assert (stats.allocations, stats.peak_bytes) == (51, 2 * MB)


def test_saved_values_are_freed_during_the_pass(device, memory):
    seen = []
    x, tape = sg.ones(SHAPE, device=device).trace().split_tape()
    h = x.put_tape(tape.add_backward_op("probe", lambda grads: seen.append(memory()[0])))
    before = memory()[0]
    for _ in range(20):
        h = h.tanh()
    assert memory()[0] - before > 20 * MB
    h.sum().backward()
    assert seen[0] - before < 2.5 * MB  # the last output, and the gradient on its way


@pytest.mark.parametrize(
    ("function", "keeps_input", "keeps_output"),
    [
        (lambda h: h + h, False, False),
        (lambda h: h * 2, False, False),
        (lambda h: h / 2, False, False),
        (lambda h: h @ sg.eye(4), False, False),
        (lambda h: h.mean(axis=0), False, False),
        (lambda h: h.relu(), False, True),
        (lambda h: h.softmax(), False, True),
        (lambda h: h.gelu(), True, False),
        (lambda h: nn.Linear(4, 4)(h), True, False),
        (lambda h: nn.Linear(4, 4).freeze()(h), False, False),
    ],
)
def test_a_closure_keeps_only_what_its_derivative_reads(function, keeps_input, keeps_output):
    h = sg.ones((4, 4)).trace() + 1
    out = function(h)
    loss, arrays = out.sum(), [weakref.ref(x._array) for x in (h, out)]
    del h, out
    assert [array() is not None for array in arrays] == [keeps_input, keeps_output]
    loss.backward()
    assert [array() for array in arrays] == [None, None]


def test_inference_keeps_nothing(device, memory):
    layer, h = nn.Linear(512, 512, device=device), sg.ones(SHAPE, device=device)
    before = memory()[0]
    for _ in range(10):
        h = layer(h).tanh()
    assert memory()[0] - before < 1.1 * MB


@pytest.mark.parametrize("name", ["gelu", "silu"])
def test_a_linear_layer_makes_a_large_activation_again(name, device, memory):
    layer, x = nn.Linear(512, 1, device=device), sg.randn(SHAPE, device=device)

    def derivatives(between):
        before = memory()[0]
        loss = layer(between(getattr(x.trace(), name)())).square().sum()
        held, saved = memory()[0] - before, sum(o.saved_bytes for o in sg.explain(loss).operations)
        first = sg.gradient(loss, layer.weight, create_graph=True)
        second = sg.gradient(first.square().sum(), [x, layer.weight])
        return held // MB, saved // MB, [g.detach().tolist() for g in (first, *second)]

    held, saved, remade = derivatives(lambda h: h)
    assert (held, saved) == (0, 1)
    assert derivatives(lambda h: h * 1) == (1, 2, remade)


def test_a_linear_layer_normalises_again_with_the_weights_of_the_forward_pass(device, memory):
    layer, norm = nn.Linear(512, 1, device=device), nn.LayerNorm(512, device=device)
    x = sg.randn(SHAPE, device=device)

    def gradient(between):
        norm.weight.assign(sg.ones((512,), device=device))
        before = memory()[0]
        loss = layer(between(norm(x.trace()))).square().sum()
        held = memory()[0] - before
        norm.weight.assign(norm.weight * 2)
        return held // MB, sg.gradient(loss, layer.weight).tolist()

    held, remade = gradient(lambda h: h)
    assert held == 0
    assert gradient(lambda h: h * 1) == (1, remade)


def test_a_frozen_trunk_saves_no_activation(device, memory):
    trunk = nn.Sequential(nn.Linear(512, 512, device=device), nn.Tanh()).freeze()
    head, x = nn.Linear(512, 1, device=device), sg.ones(SHAPE, device=device)
    before = memory()[0]
    loss = head(trunk(trunk(trunk(x.trace(requires_grad=False))))).sum()
    assert memory()[0] - before < 1.1 * MB  # the head's input
    assert loss.tape.names() == ["linear", "sum"]
    assert len(loss.backward()) == 2


@pytest.mark.parametrize("with_wrt", [True, False])
def test_accumulating_keeps_memory_flat(with_wrt, device, memory):
    layer, grads = nn.Linear(64, 4, device=device), sg.Gradients()
    used = []
    for step in range(1, 1001):
        x = sg.ones((16, 64), device=device)
        assert layer(x.trace()).sum().backward(layer if with_wrt else None, into=grads) is grads
        if step in (100, 1000):
            gc.collect()  # empties Python's free lists, which fill slowly
            (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()  # likewise
            used.append(memory()[0])
    assert used[1] - used[0] < 10_000  # the inputs' gradients would be 3.7 MB
    assert grads[layer.bias].tolist() == [16_000] * 4
