"""`sg.compile` when arguments keep changing: what is captured, what is kept, and at what cost."""

import gc
import random
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad._compile import cache, costs, policy

X = sg.ones((2,))
STEP = costs.Costs(capture=5000, eager=100, saving=50, lookup=1, nbytes=0)


def simulated(signatures, step=STEP):
    """The policy alone, with a cache of any size. Gives the time over eager's, and the captures."""
    chooser, captured, time = policy.Policy(), set(), 0
    for signature in signatures:
        time += step.eager
        if chooser.to_skip:
            chooser.to_skip -= 1
            continue
        chooser.add_call(signature, ())
        if signature in captured:
            chooser.add_replays(step)
            time -= step.saving
        elif chooser.grants_capture(signature, False, lambda call: 0):
            chooser.add_capture(step)
            captured.add(signature)
            time += step.capture
        else:
            chooser.add_eager_call(signature)
            time += step.lookup
    assert len(chooser._histories) <= policy.MAX_SIGNATURES
    return time / (step.eager * len(signatures)), len(captured)


def drawn(values, count, seed=0):
    return random.Random(seed).choices(range(values), k=count)


@pytest.mark.parametrize("lookup", [1, 30])
@pytest.mark.parametrize(
    "signatures",
    [
        range(5000),
        drawn(120, 3000),
        drawn(1000, 5000),
        [n % 40 for n in range(3000)],
        [n // 3 for n in range(5000)],
        [n // 20 for n in range(10_000)],
    ],
    ids=["new", "random", "sparse", "cycle", "held briefly", "held"],
)
def test_changing_signatures_cost_under_a_tenth_more(signatures, lookup):
    assert simulated(signatures, STEP._replace(lookup=lookup))[0] < 1.1


def test_a_short_run_of_random_lengths_is_seldom_captured_twice():
    assert sum(simulated(drawn(120, 300, seed))[1] > 1 for seed in range(50)) <= 3


def test_many_signatures_that_recur_are_all_replayed_in_the_end():
    ratio, captures = simulated(drawn(120, 50_000))
    assert (ratio < 0.9, captures) == (True, 120)


def test_a_long_steady_run_does_not_pay_for_a_slow_phase():
    assert simulated([-1] * 10_000 + [n // 3 for n in range(300)])[1] < 10


def test_ragged_training_is_eager_training():
    def history(wrap):
        sg.seed(0)
        model = nn.Sequential(nn.Linear(3, 4, dtype=sg.f64), nn.Dropout(0.2))
        opt = optim.AdamW(model, lr=optim.cosine(0.1, 400))

        @wrap
        def step(x):
            loss = model(x.trace()).square().mean()
            opt.step(loss.backward(wrt=model))
            return loss

        lengths = [*range(1, 40), 1, *[50] * 150, *drawn(50, 40), *[50, 60] * 100]
        return [step(sg.randn((n + 1, 3), sg.f64)).item() for n in lengths], step

    (actual, step), (expected, _) = history(sg.compile), history(lambda f: f)
    np.testing.assert_allclose(actual, expected, 1e-9)
    info = step.cache_info()
    assert info.captures + info.replays + info.eager_calls == len(actual)
    assert (info.captures, info.replays > 200) == (3, True)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda f, n: f(X, n), "by changes"),
        (lambda f, n: f(X, by=n / 2), "by changes"),
        (lambda f, n: f(sg.ones((n,)), 1), "the shape of x changes"),
        (lambda f, n: f(by=1, x=sg.ones((n,))), "the shape of x changes"),
    ],
)
def test_arguments_that_never_recur_are_captured_once(call, reason):
    f = sg.compile(lambda x, by: x * by)
    for n in range(1, 200):
        assert call(f, n).tolist() == call(f.__wrapped__, n).tolist()
    assert f.cache_info() == (1, 0, 198, 1, f"{reason} between calls")


@pytest.mark.parametrize("epoch", [[8] * 5 + [3] + [9] * 2, [1, 2, 3], [*range(1, 17)]])
def test_a_few_shapes_that_take_turns_are_all_replayed(epoch):
    f = sg.compile(lambda x: x * 2)
    for length in epoch * 3:
        f(sg.ones((length,)))
    before = f.cache_info()
    for length in epoch:
        f(sg.ones((length,)))
    assert (f.captures, f.cache_info().replays) == (len({*epoch}), before.replays + len(epoch))


def test_explain_prepares_a_signature():
    f = sg.compile(lambda x, by: x * by)
    for by in range(100):
        f(X, by)
    f.explain(X, -1)
    assert (f(X, -1).tolist(), f.cache_info()[:3]) == ([-1, -1], (2, 1, 99))


def test_cache_info_of_a_method_gives_the_doubt():
    class Queue:
        def __init__(self):
            self.items = [1, 2, 3]

        @sg.compile
        def scale(self, x):
            return x * self.items.pop()

    queue = Queue()
    queue.scale(X), queue.scale(X)
    assert queue.scale.cache_info() == (1, 0, 1, 0, "it changes items, and may read it")


def test_a_new_object_on_every_call_is_a_warning():
    f = sg.compile(lambda x, act: act(x))
    with pytest.warns(RuntimeWarning, match="an argument keeps changing"):  # noqa: PT031
        for _ in range(25):
            f(X, lambda x: -x)
    assert f.captures == 1


def test_a_late_refusal_does_not_stop_calls_that_have_worked():
    f = sg.compile(lambda x, reads: x * (x.sum().item() if reads else 1))
    f(X, False)
    with pytest.warns(sg.ShapegradWarning, match="go on running eagerly.*value is read") as caught:
        results = [f(X, True).tolist() for _ in range(20)]
    assert (results, len(caught)) == ([[2, 2]] * 20, 1)
    assert f.cache_info().reason == "its capture was refused"


def test_an_eager_result_is_a_copy_too():
    @dataclass
    class Result:
        parts: list

    total = nn.Buffer(sg.zeros((2,)))
    f = sg.compile(lambda n: Result([{"first": total[0]}, n]))
    results = [f(n) for n in range(60)]
    total.assign(X)
    assert {x.parts[0]["first"].item() for x in results} == {0}


def test_an_eager_result_may_hold_itself():
    loop = []
    loop.append(loop)
    f = sg.compile(lambda n: loop)
    assert all(f(n) is loop for n in range(3))


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(cache, "MIN_CAPTURES", 2)
    monkeypatch.setattr(cache, "MAX_CAPTURES", 6)


@pytest.mark.usefixtures("small_cache")
def test_a_cycle_longer_than_the_cache_keeps_its_captures(monkeypatch):
    monkeypatch.setattr("shapegrad._compile.entry.estimate", lambda *_: STEP._replace(capture=10))
    f = sg.compile(lambda x, by: x * by)
    for by in [*range(20)] * 30:
        f(X, by)
    assert (f.captures, f.cache_info().kept, f.cache_info().replays > 150) == (6, 6, True)
    for by in [*range(20, 40)] * 30:
        f(X, by)
    assert (f.captures, f.cache_info().kept) == (12, 6)


@pytest.mark.usefixtures("small_cache")
def test_arrays_count_against_the_cache_unless_they_are_shared(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 120_000)
    f, shared = sg.compile(lambda layer, by: layer.weight * by), nn.Linear(100, 100)
    for by in range(8):
        f.explain(shared, by)
    assert f.cache_info().kept == 6
    for _ in range(8):
        f.explain(nn.Linear(100, 100), 1)
    assert f.cache_info().kept == 4


def test_an_arena_that_was_outgrown_is_freed():
    f, arenas = sg.compile(lambda x: (x * 2).cumsum(0) + 1), []
    inputs = [sg.ones((10_000 * n,)) for n in (1, 2, 4)]
    for x in inputs:
        f.explain(x)
        arenas.append(weakref.ref(f._arena._bytes.base))
    gc.collect()
    assert [x() is None for x in arenas] == [True, True, False]
    assert [f(x)[-1].item() for x in inputs] == [20_001, 40_001, 80_001]
    assert f.cache_info()[:2] == (3, 3)


def test_an_inner_compiled_function_keeps_its_tape_when_the_outer_one_runs_eagerly():
    layer = nn.Linear(4, 2)
    inner = sg.compile(layer)

    def gradient(model, x):
        return model(x.trace()).square().sum().backward()[layer.weight]

    outer = sg.compile(lambda x: gradient(inner, x))
    for rows in range(1, 200):
        x = sg.randn((rows, 4))
        np.testing.assert_allclose(outer(x), gradient(layer, x), rtol=1e-5, atol=1e-5)
    assert outer.cache_info().eager_calls > 100


def test_the_reason_for_an_eager_call_after_explain():
    total = sg.compile(lambda x: x.sum())
    total.explain(sg.ones((2,)))
    total(sg.ones((3,)))
    assert total.cache_info().reason == "the arguments change between calls"
