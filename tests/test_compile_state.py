"""`sg.compile` and Python's own state: every way in which a capture could go stale."""

import contextlib
import functools
import gc
import importlib
import logging
import math
import os
import sys
import threading
import time
import typing
import weakref
from collections import Counter, UserDict
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import stateful

import shapegrad as sg
from shapegrad import nn, optim

X = sg.ones((), sg.f64)


def is_replayed(f, *args):
    return f.explain(*args).splitlines()[-1].startswith("It is replayed")


def assert_like_eager(run):
    """`run(wrap)` gives a history. Gives the compiled one."""
    histories = []
    for wrap in (lambda f: f, sg.compile):
        sg.seed(0)
        histories.append(run(wrap))
    assert histories[1] == histories[0]
    return histories[1]


@pytest.mark.parametrize(
    "seeds", [range(150), pytest.param(range(150, 10_000), marks=pytest.mark.slow)], ids=repr
)
def test_random_functions_of_python_state_agree_with_eager_code(seeds):
    for seed in seeds:
        program = stateful.program(seed)
        actual, expected = (program.results(wrap, X)[1] for wrap in (sg.compile, lambda f: f))
        assert actual == expected, f"seed {seed}:\n{program.setup}\n{program.between}"


def test_random_functions_that_only_read_watched_state_are_replayed():
    for seed in range(60):
        program = stateful.program(seed, stateful.WATCHED_LINKS, writes=False)
        f, _ = program._replace(between=["pass"] * 4).results(sg.compile, X)
        assert is_replayed(f, X), f"seed {seed}:\n{program.setup}\n{f.explain(X)}"


def test_the_benchmark_steps_are_replayed(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    contenders, sizes = map(importlib.import_module, ("contenders", "workloads"))
    threads = sg.get_num_threads()
    small = sizes.Mlp((4, 4, 2), "Tanh"), sizes.Cnn(8, (2, 2), 2), sizes.Gpt(1, 2, 8, 4, 5)
    for model in (*small, sizes.Heads(1, 2, 4), sizes.Cell(2, 4), sizes.Pinn(4)):
        contender = contenders.ShapegradCompiled(threads, contenders.initial_state(model), model)
        batch = [*map(sg.tensor, sizes.Workload("small", model, 2).batches()[0])]
        for _ in range(3):
            contender.step(*batch)
        assert (is_replayed(contender.step, *batch), contender.step.captures) == (True, 1)


SETTINGS = {"gain": 1.0}
offset = 0.0


def shifted(x):
    return x + offset


def test_python_state_that_it_reads_is_watched(monkeypatch):
    class Holder:
        unread = 0
        power = 1

        @property
        def exponent(self):
            return self.power

    holder, layers, bias, calls = Holder(), [nn.Identity()], sg.zeros(()), []

    def f(x):
        calls.append(1)
        return shifted(layers[0](x) * SETTINGS["gain"]) ** holder.exponent + bias

    compiled, x = sg.compile(f), sg.tensor(-2.0)
    seen = [compiled(x).item()]
    holder.unread += 1
    assert (compiled(x).item(), len(calls)) == (-2, 1)
    for change in (
        lambda: monkeypatch.setitem(SETTINGS, "gain", 2.0),
        lambda: monkeypatch.setitem(globals(), "offset", 1.0),
        lambda: setattr(holder, "power", 2),
        lambda: layers.__setitem__(0, nn.ReLU()),
    ):
        change()
        seen.append(compiled(x).item())
    bias = sg.ones(())
    assert [*seen, compiled(x).item()] == [-2, -4, -3, 9, 1, 2]


@pytest.mark.parametrize("size", [3, 10_000])
def test_a_numpy_array_that_is_refilled_is_noticed(size):
    staged = np.zeros(size)
    total = sg.compile(lambda: sg.tensor(staged).sum())
    assert (total().item(), total().item(), total.captures) == (0, 0, 1)
    staged[-1] = 5
    assert total().item() == 5


def alike_calls(make, between=lambda state: None, count=6):
    """`make()` gives a function of a tensor, and its state. Gives the count of captures."""
    seen = []
    for wrap in (lambda f: f, sg.compile):
        function, state = make()
        function, results = wrap(function), []
        for index in range(count):
            results.append(function(sg.ones((2,))).tolist())
            between(state) if index == count // 2 else None
        seen.append(results)
    assert seen[0] == seen[1]
    return function.captures


@pytest.mark.parametrize(
    ("body", "change", "captures"),
    [
        ("s.n += 1; return x * s.n", "pass", 6),
        ("s.exp += 1; return x", "pass", 1),
        ("s.on = not s.on; return x * s.on", "pass", 2),
        ("s.k = s.k or 2; return x * s.k", "s.k = 5", 3),
        ("return x * s.queue.pop()", "pass", 1),
        ("s.rng = s.rng or sg.Rng(0); return sg.rand((2,), rng=s.rng)", "pass", 2),
        ("return x * getattr(s, 'extra', 1)", "s.extra = 3", 2),
        ("return x * ('b' in s.tags)", "s.tags.add('b')", 2),
        ("return x * s.table['a']", "s.table['a'] = 4", 2),
        ("return x * vars(s)['n']", "s.n = 4", 2),
        ("return x * float(s)", "s.n = 4", 2),
        ("return s.act(x)", "s.act = sg.exp", 2),
        ("return s.act(x)", "type(s).act = lambda self, x: -x", 2),
        ("return x.exp()", "s.exp = 7", 1),
    ],
)
def test_state_that_the_function_changes_or_reads_in_passing(body, change, captures):
    def make():
        class State:
            def __init__(self):
                self.n, self.on, self.k, self.rng, self.exp = 0, False, None, None, 0
                self.queue, self.tags, self.table = [*range(9)], {"a"}, UserDict(a=1)

            def __float__(self):
                return float(self.n)

            def act(self, x):
                return x

        names = {"sg": sg, "s": State()}
        exec(f"def f(x): {body}", names)
        return names["f"], names

    assert alike_calls(make, lambda names: exec(change, names)) == captures


def test_capturing_on_every_call_is_a_warning_that_names_the_cause():
    f = sg.compile(lambda x: x * warmth)
    with pytest.warns(RuntimeWarning, match="because warmth keeps changing"):  # noqa: PT031
        for warmth in range(25):
            assert f(sg.ones(())).item() == warmth


@pytest.mark.parametrize("count", [4_000, 20_000])
@pytest.mark.parametrize("change", ["freeze", "eval"])
def test_a_nested_layer_is_watched_beside_much_other_state(count, change):
    def run(wrap):
        records = [{"a": i, "b": i, "c": i} for i in range(count)]
        inner = nn.Sequential(nn.Linear(2, 2, dtype=sg.f64), nn.Dropout())
        model = nn.Sequential(nn.Sequential(inner), nn.Linear(2, 1, dtype=sg.f64))
        opt = optim.SGD(model, lr=0.125)

        @wrap
        def step(x):
            opt.step((model(x.trace()).sum() * records[1]["a"]).backward())

        seen = []
        for index in range(4):
            getattr(inner, change)() if index == 2 else None
            step(sg.ones((4, 2), sg.f64))
            seen.append(np.round(inner[0].weight.tolist(), 9).tolist())
        return seen

    assert_like_eager(run)


@pytest.mark.parametrize(
    ("body", "change"),
    [
        ("t = s.t + 1; s.t = t; return x * t", "pass"),
        ("log.append(1); return x * len(seen)", "pass"),
        ("return x * settings()['k']", "settings()['k'] += 1"),
        ("return x * next(iter(table.values()))", "table['a'] = table.pop('a')"),
        ("return x * len(layer.parameters())", "layer.extra = nn.Parameter(sg.ones(()))"),
        ("return x * len(model.parameters())", "model.parts['k'].append(nn.Linear(1, 1))"),
        ("return x * getattr(s, key)", "s.t += 1"),
        ("return x * long[4500]", "long[4500] += 1"),
        ("return x * float(os.environ.get('SHAPEGRAD_GAIN', 1))", "setenv('SHAPEGRAD_GAIN', '2')"),
        ("return x * len(path.read_text())", "path.write_text(path.read_text() + 'a')"),
        ("return x * logging.getLogger(key).level", "logging.getLogger(key).level += 1"),
        ("return x * sg.get_num_threads()", "threads(3)"),
        ("return x * (s == SimpleNamespace(t=0))", "s.t += 1"),
        ("return x * float(large[-1])", "large[-1] += 1"),
        ("import math; return x * getattr(math, 'gain', 1)", "patch(math, 'gain', 2, False)"),
        ("return x * globals()['gain']", "gain += 1"),
        ("return x * next(tick for tick in [lambda: s.t])()", "s.t += 1"),
        ("return getattr(sg, kind)(x)", "kind = 'exp'"),
        ("return x * opt.gain", "opt.gain += 1"),
        ("f.calls += 1; return x * f.calls", "pass"),
        ("s.t += 1; opt.lr = s.t * 0.5; return x * opt.lr", "pass"),
        ("return x * Model.__version__", "Model.__version__ += 1"),
        ("return x * len(seen)", "len = lambda items: 7"),
        ("return x * float(curve(2))", "curve.coef = curve.coef * 2"),
        ("try: del s.extra\n except AttributeError: return x\n return -x", "s.extra = 1"),
        ("return x * Implementing.gain", "Implementing.gain += 1"),
        ("match s:\n  case SimpleNamespace(t=t): return x * t", "s.t += 1"),
    ],
)
def test_state_that_no_name_gives_away(body, change, tmp_path, monkeypatch, threads):
    class Model(nn.Module):
        def __init__(self):
            self.parts = {"k": []}

    def run(wrap):
        class Implementing(typing.SupportsInt):
            gain = 1

        path, seen = tmp_path / "text", []
        path.write_text("a")
        threads(1)
        logging.getLogger("t").level = 0
        with monkeypatch.context() as patches:
            names = globals() | {
                "os": os,
                "setenv": patches.setenv,
                "patch": patches.setattr,
                "path": path,
            }
            names |= {"s": SimpleNamespace(t=0), "seen": [], "table": {"a": 1, "b": 2}, "gain": 1}
            names |= {"settings": functools.cache(lambda: {"k": 1}), "key": "t", "math": math}
            names |= {"layer": nn.Linear(1, 1), "model": Model(), "threads": threads}
            names |= {"long": [0] * 5000, "large": np.zeros(1 << 18)}
            names |= {"kind": "relu", "opt": optim.SGD(names["layer"], 0.1), "Model": Model}
            names |= {"log": names["seen"]}
            names |= {"Implementing": Implementing, "curve": np.polynomial.Polynomial([1, 1])}
            exec(f"def f(x):\n {body}", names)
            f = names["f"] = wrap(names["f"])
            f.calls, names["opt"].gain, Model.__version__ = 0, 1, 1
            for index in range(6):
                seen.append(f(X).item())
                exec(change if index == 3 else "pass", names)
        return seen

    assert len(set(assert_like_eager(run))) > 1


def test_explain_says_why_it_runs_eagerly():
    queue, many = [1, 2, 3], list(range(60_000))
    for f, reason in [
        (lambda x: x * time.time(), "it uses time.time"),
        (lambda x: x * queue.pop(), "it changes queue, and may read it"),
        (lambda x: x * many[0], "with many, it can reach more than 50,000 Python values"),
        (lambda x: (x, UserDict()), "it returns a new UserDict"),
    ]:
        assert f"It runs eagerly, because {reason}" in sg.compile(f).explain(X)
    assert queue == [1, 2, 3]


def test_explain_takes_back_what_the_function_wrote():
    s = SimpleNamespace(t=0)

    @sg.compile
    def f(x):
        s.t += 1
        return x * s.t

    f.explain(X)
    assert [f(X).item() for _ in range(30)] == [*range(1, 31)]
    assert "It runs eagerly, because t keeps changing" in f.explain(X)


def test_it_is_replayed_again_once_the_state_has_settled():
    masks, calls = {}, []

    @sg.compile
    def f(x):
        calls.append(1)
        if 3 not in masks:
            masks[3] = sg.tri(3).astype(sg.f64)
        return x * masks[3].sum()

    assert [f(X).item() for _ in range(20)] == [6] * 20
    assert len(calls) == 3


def test_a_trainer_may_keep_counts_and_logs_that_its_step_does_not_read():
    @dataclass
    class Trainer:
        model: nn.Module
        data: list
        losses: list = field(default_factory=list)
        epoch: int = 0
        is_timed: bool = False

        def __post_init__(self):
            self.opt = optim.SGD(self.model, lr=lambda step: 0.1 / (1 + self.epoch))

        @sg.compile
        def step(self, x):
            if self.is_timed:
                print(time.time(), file=sys.stderr)
            print("a batch of {}".format(x.shape))  # noqa: UP032
            self.model.train()
            loss = self.model(x.trace()).sum() / len(self.data)
            self.opt.step(loss.backward())
            return loss

        def train(self):
            for self.epoch in range(30):
                self.started = time.time()
                self.losses.append(self.step(sg.ones((2,))).item())
                self.model.eval()

    trainer = Trainer(nn.Linear(2, 1), [0] * 100_000)
    trainer.train()
    assert (trainer.opt.steps, trainer.step.captures) == (30, 2)
    assert is_replayed(trainer.step, sg.ones((2,)))


@pytest.mark.parametrize(
    "count",
    [
        "calls[key] += 1",
        "calls[key, x.ndim] += len(key)",
        "s.calls += 1",
        "s.calls = s.calls + 1",
        "global total; total += 1",
        "log.append(x.shape)",
        "print(key, end='')",
    ],
)
def test_a_side_effect_that_nothing_reads_happens_only_at_capture(count, capsys):
    names = {"calls": Counter(), "key": "k", "s": SimpleNamespace(calls=0), "total": 0, "log": []}
    exec(f"def f(x): {count}; return x * 2", names)
    f = sg.compile(names["f"])
    assert ([f(X).item() for _ in range(4)], f.captures) == ([2] * 4, 1)
    counts = names["calls"].total(), names["s"].calls, names["total"], len(names["log"])
    assert sum(counts) + len(capsys.readouterr().out) == 1


def test_a_count_may_have_the_name_of_a_method_that_is_called():
    class Trainer:
        def __init__(self):
            self.step, self.w = 0, nn.Parameter(X)
            self.opt = optim.SGD([self.w], lr=0.1)
            self.scales = {id(self.w): 2}

        @sg.compile
        def __call__(self, x):
            self.opt.step((x.trace() * self.w * self.scales[id(self.w)]).backward())

    trainer = Trainer()
    for trainer.step in range(5):
        trainer(X)
    assert (trainer.__call__.captures, is_replayed(trainer.__call__, X)) == (1, True)


def test_it_stops_capturing_state_that_changes_on_every_other_call():
    f = sg.compile(lambda x: x * gain)
    with pytest.warns(sg.ShapegradWarning, match="gain keeps changing"):  # noqa: PT031
        for call in range(300):
            gain = call // 2
            assert f(X).item() == gain
    assert f.captures < 40


@pytest.mark.parametrize(
    "body",
    [
        "step(x); s.n += 1; assert s.n != 3; return x",
        "y = x[ids]; s.n += 1; return y * s.n",
        "s.n += 1; return x[ids] * s.n",
        "try: return x[ids]\n except IndexError: return -x",
    ],
)
def test_an_error_leaves_what_eager_code_would(body):
    def run(wrap):
        w, s, seen = nn.Parameter(X), SimpleNamespace(n=0), []
        opt = optim.SGD([w], lr=0.25)
        names = {"s": s, "step": lambda x: opt.step((x.trace() * w).sum().backward())}
        exec(f"def f(x, ids):\n {body}", names)
        f = wrap(names["f"])
        for index in (5, 0, 0, 5, 0):
            s.n = s.n % 3 if "ids]" in body else s.n
            with contextlib.suppress(AssertionError, IndexError):
                seen.append(f(sg.ones((1,), sg.f64), sg.tensor([index])).tolist())
            seen.append((s.n, w.item(), opt.steps))
        return seen

    assert_like_eager(run)


def test_new_code_that_reads_a_skipped_count_is_a_warning():
    s = SimpleNamespace(calls=0, gain=lambda: 1)

    @sg.compile
    def f(x):
        s.calls += 1
        return x * s.gain()

    f(X), f(X)
    s.gain = lambda: s.calls
    with pytest.warns(sg.ShapegradWarning, match="reads calls, which earlier replays did not"):
        f(X)


@pytest.mark.parametrize(
    "body",
    [
        "opt.step(grads); s.n += 1",
        "s.n += 1; opt.step(grads)",
        "s.n = 3; opt.step(grads); s.n = 0",
        "group.weight_decay = 0.5; opt.step(grads); group.weight_decay = 0.0",
        "opt.step(grads); log.append(1)",
    ],
)
def test_a_schedule_sees_the_state_of_its_own_moment(body):
    def run(wrap):
        w, s, log = nn.Parameter(sg.ones((), sg.f64)), SimpleNamespace(n=0), []
        group = optim.Group(w)
        opt = optim.SGD([group], lr=lambda step: 0.5 ** (s.n + len(log) + 1))
        names = {"w": w, "s": s, "opt": opt, "group": group, "log": log}
        exec(f"def f(x): grads = (x.trace() * w).backward(); {body}", names)
        step = wrap(names["f"])
        return [(step(X), w.item()) for _ in range(5)]

    assert_like_eager(run)


def test_a_schedule_is_called_once_for_each_step():
    def run(wrap):
        w, rates = nn.Parameter(sg.ones((), sg.f64)), iter([0.5**n for n in range(9)])
        opt = optim.SGD([w], lr=lambda step: next(rates))
        step = wrap(lambda x: opt.step((x.trace() * w).backward()))
        return [(step(X), w.item()) for _ in range(5)]

    assert_like_eager(run)


@pytest.mark.parametrize("make", [lambda p: p * p, lambda p: X.trace() * p])
def test_a_value_from_outside_goes_stale_as_in_eager_code(make):
    p = nn.Parameter(sg.tensor(2.0, dtype=sg.f64))
    w, opt = make(p), optim.SGD([p], lr=0.1)
    step = sg.compile(lambda x: opt.step((x.trace() * w).backward()))
    step(X)
    with pytest.raises(sg.TapeError, match=r"written after its forward pass|was released"):
        step(X)
    assert opt.steps == 1


def test_it_can_tell_whether_two_things_are_one():
    def run(wrap):
        anchor, other, items = sg.ones(()), sg.ones(()), [1]
        f = wrap(lambda q, k: sg.tensor([q is k, q is anchor, k is items]))
        pairs = [(anchor, anchor), (other, other), (anchor, other), (other, other.detach())]
        return [f(*x).tolist() for x in [*pairs, (items, items), ([1], items), ([1], [1])] * 2]

    assert_like_eager(run)


def test_an_argument_and_an_outer_name_for_it_are_told_apart():
    def run(wrap):
        first = sg.tensor(2.0)
        f = wrap(lambda x: x * 10 + first)
        return [f(x).item() for x in (first, sg.tensor(3.0), first)]

    assert_like_eager(run)


def test_an_argument_that_is_a_view_follows_a_write():
    def run(wrap):
        total = nn.Buffer(sg.zeros((4,)))
        f = wrap(lambda part: (total.assign(total + 1), part * 2)[1])
        return [f(total[n : n + 2]).tolist() for n in range(3)]

    assert_like_eager(run)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: {1}, lambda result: result.add(2)),
        (lambda: np.ones(1), lambda result: result.fill(5)),
        (lambda: np.ones(4)[:1], lambda result: result.fill(5)),
        (lambda: UserDict({1: 0}), lambda result: result.update({2: 0})),
        (lambda: {frozenset([1]), 2}, lambda result: result.clear()),
    ],
)
def test_the_caller_may_change_a_result(make, change):
    f = sg.compile(lambda x: (x, make()))
    for _ in range(3):
        result = f(X)[1]
        assert list(result) == list(make())
        change(result)


def test_an_older_object_is_returned_as_itself():
    state = {"n": 1}
    f = sg.compile(lambda x: (x, state))
    assert f(X)[1] is f(X)[1] is state


def test_a_refused_capture_leaves_python_as_it_was():
    kept, given, s = [], {"a": X}, SimpleNamespace(n=0)

    def f(batch):
        s.n += 1
        kept.append(batch["a"] * 2)
        batch["b"] = s.n

    with pytest.raises(sg.CompileError):
        sg.compile(f)(given)
    assert (kept, [*given], s.n) == ([], ["a"], 0)


def test_a_refusal_that_the_function_catches_is_a_warning():
    @sg.compile
    def f(x):
        with contextlib.suppress(Exception):
            return x * x.item()
        return x

    with pytest.warns(sg.ShapegradWarning, match="caught this error, so it runs eagerly"):
        f(X * 2)
    assert f(X * 2).item() == 4


@pytest.mark.parametrize("is_named", [False, True])
def test_another_thread_may_draw_from_numpy_during_a_capture(is_named):
    started, drawn, noisy = threading.Event(), threading.Event(), False

    def draw():
        started.wait()
        np.random.rand()
        drawn.set()
        finished.wait()

    def meet():
        started.set()
        drawn.wait()

    finished, thread = threading.Event(), threading.Thread(target=draw)
    thread.start()
    plain, named = (
        lambda x: meet() or x * 2,
        lambda x: meet() or x * (np.random.rand() if noisy else 2),
    )
    try:
        assert sg.compile(named if is_named else plain)(X).item() == 2
    finally:
        finished.set()
        thread.join()


def test_the_garbage_collectors_callbacks_are_no_part_of_the_function():
    f = sg.compile(lambda x: x * len([*map(list, [()] * 10_000)]))
    gc.callbacks.append(lambda phase, info: None)
    try:
        assert is_replayed(f, X)
    finally:
        gc.callbacks.pop()
    assert gc.isenabled()


def test_a_module_class_that_was_compiled_is_freed():
    def make():
        class Local(nn.Module):
            def __init__(self):
                self.layer = nn.Linear(2, 2)

            def __call__(self, x):
                return self.layer(x)

        sg.compile(Local())(sg.ones((2,)))
        return weakref.ref(Local)

    made = make()
    gc.collect()
    assert made() is None


def test_the_work_of_a_replay_grows_linearly_with_its_arguments():
    def calls_for(count):
        f, given = sg.compile(lambda xs: xs[-1] * 2), [sg.ones(()) for _ in range(count)]
        f(given)
        events = []

        def count_line(frame, event, argument):
            events.append(event)
            return count_line

        before = sys.gettrace()
        sys.settrace(count_line)
        try:
            f(given)
        finally:
            sys.settrace(before)
        return len(events)

    assert calls_for(1000) < 11 * calls_for(100)


@pytest.mark.parametrize("hooks", [["trace"], ["profile"], ["trace", "profile"]])
def test_it_is_right_under_a_debugger_or_a_profiler(hooks):
    s, hook = SimpleNamespace(k=1), lambda *event: None
    f, seen = sg.compile(lambda x: x * s.k), []
    before = sys.gettrace(), sys.getprofile()
    try:
        for name in hooks:
            getattr(sys, f"set{name}")(hook)
        for s.k in (1, 1, 2):
            seen.append(f(X).item())
        assert all(getattr(sys, f"get{name}")() is hook for name in hooks)
    finally:
        sys.settrace(before[0])
        sys.setprofile(before[1])
    assert seen == [1, 1, 2]
