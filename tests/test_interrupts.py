"""Ctrl-C at any moment leaves a training step wholly taken, or not taken at all."""

import contextlib
import gc
import itertools
import random
import signal
import sys
import time

import numpy as np
import pytest
from test_custom_optimizers import OwnAdamW

import shapegrad as sg
from shapegrad import nn, optim


class Run:
    """Two groups of parameters, with an `argmax` after the step that a replay leaves to NumPy."""

    def __init__(self, wrap, device):
        sg.seed(0)
        where = {"dtype": sg.f64, "device": device}
        self.model = nn.Sequential(nn.Linear(2, 2, **where), nn.Linear(2, 2, bias=False, **where))
        self.opt = optim.Adam([self.model, optim.Group(self.model[1], lr=0.01)], lr=0.001)
        self.x, self.step = sg.randn((600, 2), **where), wrap(self.train)

    def train(self, x):
        out = self.model(x.trace())
        first = out.argmax(1)
        self.opt.step(out.sin().mean().backward(wrt=self.model))
        return first, out.argmax(0)

    def state(self):
        states = [x for x in self.opt._states.values() if x.steps]
        arrays = [*self.model.parameters(), *(array for x in states for array in x.arrays)]
        return [self.opt.steps, *(x.steps for x in states)], [a.tolist() for a in arrays]


class TableRun(Run):
    """A table, whose gradient is held as rows, and a dense layer."""

    def __init__(self, wrap, device, kind):
        sg.seed(0)
        where = {"dtype": sg.f64, "device": device}
        self.model = nn.Sequential(nn.Embedding(60, 2, **where), nn.Linear(2, 2, False, **where))
        self.opt = kind(self.model, 0.01)
        self.x, self.step = sg.tensor([5, 1, 5], device=device), wrap(self.train)


def check(run, twin):
    """The twin is never interrupted. It takes a step if `run` says that it has."""
    assert run.opt.steps - twin.opt.steps in (0, 1)
    if run.opt.steps > twin.opt.steps:
        twin.step(twin.x)
    assert run.state() == twin.state()
    assert sg.is_grad_enabled()


WAYS = pytest.mark.parametrize("wrap", [lambda f: f, sg.compile], ids=["eager", "compiled"])


@WAYS
@pytest.mark.parametrize("count", [1000, pytest.param(20_000, marks=pytest.mark.slow)])
def test_signals_at_random_moments(wrap, device, count):
    run, twin, rng = Run(wrap, device), Run(wrap, device), random.Random(0)
    count //= 1 if device == sg.Cpu() else 5
    is_armed, outcomes = False, []

    def interrupt(*frame):
        if is_armed:
            raise KeyboardInterrupt

    run.step(run.x)
    check(run, twin)
    gc.collect()  # Python would drop a signal that came while it freed an earlier test's model
    before, longest = signal.signal(signal.SIGALRM, interrupt), 1e-3
    try:
        while len(outcomes) < count:
            steps, started = run.opt.steps, time.perf_counter()
            try:
                is_armed = True
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, longest))
                run.step(run.x)
                is_armed = False
                longest = 1.2 * (time.perf_counter() - started)
            except KeyboardInterrupt:
                is_armed = False
                outcomes.append(run.opt.steps - steps)
                longest *= 1.02  # until some steps end again
            signal.setitimer(signal.ITIMER_REAL, 0)
            check(run, twin)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert set(outcomes) == {0, 1}


@contextlib.contextmanager
def interrupt_at(moment, error):
    """Raises at the start or the end of a call, which is where Python takes a signal."""
    moments, before = itertools.count(), sys.getprofile()

    def hook(frame, event, argument):
        # Python drops an exception that is raised as it disposes of an object or a generator.
        is_ours = frame.f_globals["__name__"].startswith("shapegrad.")
        is_ours &= frame.f_code.co_name not in ("__del__", "<genexpr>")
        if is_ours and event in ("call", "c_return") and next(moments) == moment:
            raise error

    sys.setprofile(hook)
    try:
        yield moments
    finally:
        sys.setprofile(before)


@WAYS
@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_each_moment_of_a_step(wrap, device, error):
    run, twin = Run(wrap, device), Run(wrap, device)
    for _ in range(3):
        with interrupt_at(-1, error) as moments:
            run.step(run.x)
        check(run, twin)
    total = next(moments)
    for moment in range(total)[:: -1 - total // 150]:
        with pytest.raises(error), interrupt_at(moment, error):
            run.step(run.x)
        check(run, twin)


@WAYS
@pytest.mark.parametrize("kind", [optim.SparseAdam, optim.Adam, OwnAdamW])
def test_each_moment_of_a_step_on_rows_or_by_a_users_rule(wrap, device, kind):
    run, twin = TableRun(wrap, device, kind), TableRun(wrap, device, kind)
    for _ in range(3):
        with interrupt_at(-1, None) as moments:
            run.step(run.x)
        check(run, twin)
    total, outcomes = next(moments), set()
    last = range(total)[-100::4]  # which write
    for moment in [*range(total)[:: 1 + total // 10], *last]:
        with pytest.raises(KeyboardInterrupt), interrupt_at(moment, KeyboardInterrupt):
            run.step(run.x)
        outcomes.add(run.opt.steps - twin.opt.steps)
        check(run, twin)
    assert outcomes == {0, 1}


@pytest.mark.parametrize("count", [25, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_capture_that_is_interrupted_leaves_nothing_behind(count):
    with interrupt_at(-1, None) as moments:
        run = Run(sg.compile, sg.Cpu())
        start = next(moments)
        run.step(run.x)
    for moment in random.Random(0).sample(range(next(moments) - start), count):
        run, twin = Run(sg.compile, sg.Cpu()), Run(lambda f: f, sg.Cpu())
        with contextlib.suppress(KeyboardInterrupt), interrupt_at(moment, KeyboardInterrupt):
            run.step(run.x)
        assert sys.gettrace() is None
        for _ in range(run.opt.steps + 1):
            twin.step(twin.x)
        run.step(run.x)
        (counts, values), (their_counts, their_values) = run.state(), twin.state()
        assert counts == their_counts
        for ours, theirs in zip(values, their_values, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def test_each_moment_of_a_load(tmp_path):
    run, path = Run(lambda f: f, sg.Cpu()), tmp_path / "run.npz"
    run.step(run.x)
    sg.save(path, run.model, run.opt)
    saved = run.state()
    for _ in range(2):
        with interrupt_at(-1, None) as moments:
            sg.load(path, run.model, run.opt)
    outcomes = set()
    for moment in range(next(moments))[-1:-240:-4]:
        run.step(run.x)
        before = run.state()
        with pytest.raises(KeyboardInterrupt), interrupt_at(moment, KeyboardInterrupt):
            sg.load(path, run.model, run.opt)
        outcomes.add([before, saved].index(run.state()))
    assert outcomes == {0, 1}
