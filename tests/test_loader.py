"""`sg.data.Loader`."""

import collections
import contextlib
import dataclasses
import gc
import json
import multiprocessing
import os
import pkgutil
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
import types
from pathlib import Path

import numpy as np
import pytest
from test_distributed import PROGRAMS, launched

import shapegrad as sg
from shapegrad.data import Loader, _pool, _starting

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and Linux's /proc")
any_workers = pytest.mark.parametrize("workers", [0, 2])


class Items:
    def __init__(self, length, item):
        self.length, self.item = length, item

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.item(index)


def draws(index):
    return np.array([index, sg.rand((), sg.f64).item(), np.random.rand(), random.random()])


def rows(batches):
    return [batch.tolist() for batch in batches]


def only_batch(items, **settings):
    (batch,) = Loader(items, len(items), **settings)
    return batch


def forever(index):
    time.sleep(600)


def children():
    """Zombies count too."""
    return {
        pid for x in Path("/proc/self/task").glob("*/children") for pid in x.read_text().split()
    }


@contextlib.contextmanager
def leaving_nothing():
    """Without the collector, which would hide a reference cycle."""
    before = children(), len(os.listdir("/proc/self/fd"))
    gc.disable()
    try:
        yield
        assert children() <= before[0]
        assert multiprocessing.active_children() == []  # which would also reap a zombie
        assert len(os.listdir("/proc/self/fd")) <= before[1]
    finally:
        gc.enable()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it hangs"
        time.sleep(0.005)


# Collation


@any_workers
def test_items_are_stacked_field_by_field(workers):
    Point = collections.namedtuple("Point", "x y")

    @dataclasses.dataclass(frozen=True, slots=True)
    class Sample:
        point: Point
        extra: dict
        nothing: None = None

    def item(i):
        extra = {"name": f"n{i}", "pair": [i, (np.str_("s"), b"b")]}
        return Sample(Point(sg.ones(2) * i, i), dict(reversed(extra.items())) if i else extra)

    batch = only_batch(Items(2, item), workers=workers)
    assert (type(batch), type(batch.point), batch.nothing) == (Sample, Point, None)
    assert (batch.point.x.tolist(), batch.point.y.tolist()) == ([[0, 0], [1, 1]], [0, 1])
    numbers, strings = batch.extra["pair"]
    assert (batch.extra["name"], numbers.tolist()) == (["n0", "n1"], [0, 1])
    assert strings == (["s", "s"], [b"b", b"b"])


def test_other_mappings():
    assert type(only_batch([collections.OrderedDict(a=1)])) is collections.OrderedDict
    assert only_batch([types.MappingProxyType({"a": 1})])["a"].tolist() == [1]


@any_workers
def test_values_and_dtypes_are_those_of_tensor(workers):
    large = np.arange(40_000).reshape(200, 200)
    fields = [True, 3, 0.1, 1j, np.float64(0.1), np.uint8(3), np.bool_(True), np.zeros((0, 2))]
    fields += [np.ones(2, ">f4"), large, large.T[::2], large > 7, sg.tensor(large, dtype=sg.bf16)]
    for x, batch in zip(fields, only_batch([fields] * 2, workers=workers), strict=True):
        one = sg.tensor(x)
        assert (batch.shape, batch.dtype) == ((2, *one.shape), one.dtype)
        assert batch.numpy().tobytes() == one.numpy().tobytes() * 2
    assert only_batch([1, 0.5]).tolist() == [1, 0.5]
    assert only_batch([1, np.int64(2), sg.tensor(3)]).tolist() == [1, 2, 3]


def test_a_batch_stays_on_its_items_device(device):
    assert only_batch([sg.ones(2, device=device)] * 2).device == device


@pytest.mark.parametrize(
    ("first", "other", "error", "message"),
    [
        (
            (0, {"x": np.ones((3, 2))}),
            (0, {"x": np.ones((4, 2))}),
            sg.ShapeError,
            r"shape: item 0 at \[1\]\['x'\] is \(3, 2\), and item 2 at .* is \(4, 2\): .* pads",
        ),
        (sg.ones(3), sg.ones(4), sg.ShapeError, r"item 0 is \(3,\), and item 2 is \(4,\)"),
        ([1], [1, 2], sg.ShapeError, "list of length 1, and item 2 is a list of length 2: .* pads"),
        ((1,), (1, 2), sg.ShapeError, "item 2 is a tuple of length 2"),
        ({"a": 1}, {"b": 1}, sg.ShapeError, "a dict with 'a', and item 2 is a dict with 'b'"),
        (1, None, sg.ShapeError, "a number or an array, and item 2 is None"),
        ("a", 1, sg.ShapeError, "item 0 is a string"),
        (np.ones(1), np.ones(1, "f"), sg.DTypeError, "item 0 is f64, and item 2 is f32"),
        (sg.ones(1), sg.ones(1, device=sg.Reference()), sg.DeviceError, "item 2 is Reference"),
        (sg.ones(1), sg.ones(1).trace(), sg.TapeError, "item 2 is traced"),
        (1, 2**70, sg.DTypeError, "item 2 holds an int that does not fit in i64"),
        ({1}, {2}, sg.DTypeError, "item 0 is a set, which cannot be stacked"),
        (np.array(["a"]), np.array(["b"]), sg.DTypeError, "item 0 holds <U1, for which there is"),
    ],
)
def test_items_that_do_not_stack(first, other, error, message):
    with pytest.raises(error, match=f"Loader: .*{message}"):
        only_batch([first, first, other])


def test_bad_arguments():
    for arguments, error, message in [
        ((iter([]), 1), TypeError, "has no __len__ or __getitem__"),
        (([], 0), ValueError, "batch_size must be positive"),
        (([], 1.0), ValueError, "batch_size must be an int"),
        (([], 1, 2), TypeError, "shuffle must be True or False"),
        (([], 1, False, -1), ValueError, "workers must be 0 or more"),
        (([], 1, False, 0, True), TypeError, "collate must be a function"),
    ]:
        with pytest.raises(error, match=f"Loader: .*{message}"):
            Loader(*arguments)


@any_workers
def test_lengths(workers):
    data = list(range(5))
    loader = Loader(data, 2, workers=workers)
    assert (len(loader), rows(loader)) == (3, [[0, 1], [2, 3], [4]])
    assert rows(Loader(data, 2, workers=workers, drop_last=True)) == [[0, 1], [2, 3]]
    data.clear()
    assert (len(loader), rows(loader)) == (0, [])


def test_collate_runs_in_the_worker_and_may_reuse_its_array():
    reused = np.zeros(100_000)

    def collate(items):
        reused[:] = items[0]
        return reused, os.getpid(), sg.get_num_threads()

    for i, (x, pid, threads) in enumerate(Loader(range(6), 1, workers=2, collate=collate)):
        assert (set(x), threads) == ({i}, 1)
        assert pid != os.getpid()


def test_a_compiled_function_cannot_take_batches():
    loader = Loader(range(4), 2)
    with pytest.raises(sg.CompileError, match=r"Loader: .* Loop outside"):
        sg.compile(lambda: next(iter(loader)))()


# Random numbers


def global_draws():
    return sg.rand((), sg.f64).item(), np.random.rand(), random.random()


def test_workers_change_neither_the_batches_nor_the_callers_numbers():
    def run(workers):
        sg.seed(1), np.random.seed(1), random.seed(1)
        collate = lambda items: [*np.stack(items).ravel().tolist(), *global_draws()]  # noqa: E731
        loader = Loader(Items(7, draws), 2, True, workers, collate)
        return [(batch, global_draws()) for _ in range(2) for batch in loader], global_draws()

    alone = run(0)
    assert run(1) == run(3) == alone
    numbers = [x for batch, between in alone[0] for x in (*batch, *between) if x % 1]
    assert len(set(numbers)) == len(numbers) == 2 * (7 * 3 + 4 * 6)


def test_blas_and_the_callers_blocks_do_not_change_an_item(threads):
    threads(2)
    x, w = np.random.default_rng(0).random(300_000), sg.randn((128, 128))
    data = Items(2, lambda i: (x @ x, w @ w, sg.is_grad_enabled()))
    expected = rows(only_batch(data, workers=1))
    with sg.no_grad(), sg.matmul_precision(sg.bf16):
        assert rows(only_batch(data)) == expected


def test_the_seed_decides_everything():
    loader = Loader(Items(20, draws), 20, shuffle=True)
    first, second = rows(loader), rows(loader)
    orders = [[row[0] for row in epoch[0]] for epoch in (first, second)]
    assert orders[0] != orders[1]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(20))
    assert rows(Loader(loader.dataset, 20, shuffle=True)) not in (first, second)
    sg.seed(0), np.random.seed(), random.seed()
    assert [rows(loader), rows(loader)] == [first, second]
    sg.seed(1)
    assert rows(loader) != first


def test_an_item_that_seeds_touches_nothing_else():
    def run(item):
        sg.seed(0)
        loader = Loader(Items(4, lambda i: draws(i) if i else item()), 4)
        return [rows(loader)[0][1:] for _ in range(2)], sg.rand(()).item()

    assert run(lambda: sg.seed(5) or np.zeros(4)) == run(lambda: np.zeros(4))


@pytest.mark.parametrize("make", [np.random.default_rng, random.Random])
def test_a_generator_that_the_workers_copy_is_warned_of(make):
    rng, unused = make(0), make(0)
    with pytest.warns(sg.ShapegradWarning, match="own copy of the generator rng, so its numbers"):
        only_batch(Items(2, lambda i: rng.random() if unused else 0), workers=1)


def test_ranks_split_the_batches_of_one_process(tmp_path):
    parts = []
    for ranks in 1, 2:
        result = launched(ranks, PROGRAMS, "loaded", tmp_path)
        assert (result.returncode, result.stderr) == (0, "")
        parts += [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks)]
    alone, first, second = parts
    assert [a + b for a, b in zip(first, second, strict=True)] == alone
    assert [len(x) for x in second] == [2, 2, 0] * 2


# The position


def resumable(workers=0, item=draws):
    return Loader(Items(7, item), 2, shuffle=True, workers=workers)


@pytest.mark.parametrize(("before", "after"), [(0, 0), (2, 3)])
def test_a_run_resumes_from_anywhere(before, after):
    loader, batches, states = resumable(before), [], []
    for epoch in range(3):
        for batch in loader:
            batches.append(batch.tolist())
            states.append((json.dumps(loader.state_dict()), epoch, len(batches)))
        states.append((json.dumps(loader.state_dict()), epoch + 1, len(batches)))
    for text, epoch, taken in states[6:10] if after else states:
        sg.seed(99)
        resumed, state = resumable(after), json.loads(text)
        resumed.load_state_dict(state)
        assert (resumed.state_dict(), state["epoch"]) == (state, epoch)
        assert [x for _ in range(epoch, 3) for x in rows(resumed)] == batches[taken:]


def test_skipped_items_are_not_loaded():
    loaded = []
    loader, resumed = resumable(), resumable(item=lambda i: loaded.append(i) or i)
    taken = next(iter(loader))[:, 0].tolist()
    resumed.load_state_dict(loader.state_dict())
    assert len(rows(resumed)) == 3
    assert sorted(loaded + taken) == list(range(7))


@pytest.mark.parametrize("seeds_each_epoch", [False, True])
def test_training_resumes_beside_a_checkpoint(seeds_each_epoch, tmp_path):
    def train(is_resumed):
        model = sg.nn.Sequential(sg.nn.Dropout(), sg.nn.Linear(4, 1, dtype=sg.f64))
        opt, loader, validation = sg.optim.Adam(model), resumable(), Loader(range(2), 2)
        if is_resumed:
            loader.load_state_dict(json.loads((tmp_path / "data.json").read_text()))
            sg.load(tmp_path / "run.safetensors", model, opt)
        for epoch in range(loader.state_dict()["epoch"], 3):
            if seeds_each_epoch and opt.steps % len(loader) == 0:
                sg.seed(epoch)
            for x in loader:
                opt.step(model(x.trace()).square().sum().backward(wrt=model))
                if opt.steps == 2:
                    sg.save(tmp_path / "run.safetensors", model, opt)
                    (tmp_path / "data.json").write_text(json.dumps(loader.state_dict()))
            list(validation)
        return opt.steps, [x.detach().tolist() for x in model.parameters()]

    assert train(False) == train(True)


def test_a_state_that_does_not_fit():
    loader = resumable()
    state = loader.state_dict()
    for wrong, message in [
        (state | {"length": 8}, "with length=8, and this one has length=7"),
        (state | {"batch_size": 3}, "with batch_size=3, and this one has batch_size=2"),
        (state | {"shuffle": False}, "with shuffle=False"),
        (state | {"seed": 1, "batch": 5}, "batch cannot be 5"),
        (state | {"epoch": "1"}, "epoch cannot be '1'"),
        ({}, "the state has no epoch"),
        ("{}", "expected a dict, got str"),
    ]:
        with pytest.raises(sg.CheckpointError, match=f"Loader.load_state_dict: .*{message}"):
            loader.load_state_dict(wrong)
    assert loader.state_dict() == state


@any_workers
def test_each_iterator_is_an_epoch_of_its_own(workers):
    loader = resumable()
    epochs = [rows(loader) for _ in range(3)]
    sg.seed(0)
    loader = resumable(workers)
    with leaving_nothing():
        for _ in loader:
            break
        together = [(a.tolist(), b.tolist()) for a, b in zip(loader, loader, strict=True)]
    assert together == list(zip(epochs[1], epochs[2], strict=True))
    assert loader.state_dict()["epoch"] == 3


# Errors


class Picky(Exception):
    def __init__(self, path, line):
        super().__init__(f"{path}:{line}")
        self.line, self.lock = line, threading.Lock()


def failing_at_5(fail):
    def culprit(index):
        return fail() if index == 5 else index

    return Items(12, culprit)


def throw(error):
    raise error


@any_workers
def test_an_error_arrives_in_its_turn(workers):
    class Local(KeyError): ...

    for error in ValueError("bad"), Local("key"), Picky("a", 3), OSError(2, "no", "file"):
        loader, seen = Loader(failing_at_5(lambda e=error: throw(e)), 2, workers=workers), []
        with leaving_nothing(), pytest.raises(type(error), match="for item 5") as caught:
            seen.extend(loader)
        assert (type(caught.value), str(caught.value)) == (type(error), str(error))
        assert getattr(caught.value, "line", 3) == 3
        assert (rows(seen), loader.state_dict()["batch"]) == ([[0, 1], [2, 3]], 2)
        assert ("in culprit" in caught.value.__notes__[-1]) == (workers > 0)


@any_workers
def test_other_errors(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):  # and not a short epoch
        list(Loader(failing_at_5(lambda: next(iter(()))), 2, workers=workers))
    with pytest.raises(RuntimeError if workers else SystemExit):
        list(Loader(failing_at_5(sys.exit), 2, workers=workers))
    with pytest.raises(ZeroDivisionError, match=r"collate raised this for batch 0 \(items 0, 1\)"):
        list(Loader(range(4), 2, workers=workers, collate=lambda items: 1 / 0))


def test_what_cannot_leave_a_worker():
    class Fragile:
        def __reduce__(self):
            return int, ("no number",)

    for fail, error, message in [
        (threading.Lock, RuntimeError, r"cannot send batch 2 \(items 4, 5\), which does not pick"),
        (Fragile, RuntimeError, r"batch 2 \(items 4, 5\) does not unpickle"),
        (lambda: throw(ValueError(threading.Lock())), ValueError, "unlocked _thread.lock"),
        (lambda: throw(type("New", (Exception,), {})("odd")), RuntimeError, "raised .*New: odd"),
    ]:
        with leaving_nothing(), pytest.raises(error, match=message):
            list(Loader(failing_at_5(fail), 2, workers=1, collate=list))


@pytest.mark.parametrize(
    ("die", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed by SIGKILL"),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), "was killed by SIGTERM"),
        (lambda: os._exit(0), "exited with status 0"),
    ],
)
def test_a_dead_worker_is_an_error(die, message):
    with leaving_nothing(), pytest.raises(sg.ShapegradError, match=f"worker 0 .* it {message}"):
        list(Loader(failing_at_5(die), 2, workers=2))


def test_a_death_is_seen_while_another_worker_is_due():
    with leaving_nothing(), pytest.raises(sg.ShapegradError, match=r"worker 1 .* status 3"):
        list(Loader(Items(2, lambda i: os._exit(3) if i else forever(i)), 1, workers=2))


def test_a_death_in_the_middle_of_a_batch():
    batches = iter(Loader(Items(3, lambda i: (os.getpid(), np.zeros(10**6))), 1, workers=1))
    os.kill(next(batches)[0].item(), signal.SIGKILL)
    with pytest.raises(sg.ShapegradError, match="killed by SIGKILL, while batch 1"):
        next(batches)


def test_a_worker_cannot_have_workers():
    with pytest.raises(sg.ShapegradError, match="cannot start workers: pass workers=0"):
        only_batch(Items(1, lambda i: only_batch([1], workers=1)), workers=1)


# The life of workers


def test_prefetch_is_bounded():
    loaded = multiprocessing.get_context("fork").RawArray("b", 100)
    batches = iter(Loader(Items(100, lambda i: loaded.__setitem__(i, 1) or i), 1, workers=2))
    next(batches)
    wait_until(lambda: sum(loaded) >= 5)
    time.sleep(0.05)  # in which workers without a bound would run on
    assert sum(loaded) == 5


def test_workers_end_with_the_loop():
    def stuck():
        return Loader(Items(9, lambda i: i and forever(i)), 1, workers=2)

    def fail_in_the_loop():
        for _ in stuck():
            raise KeyError

    with leaving_nothing():
        batches = iter(Loader(range(2), 1, workers=3))
        next(batches), next(batches)
    with leaving_nothing():
        for _ in stuck():
            assert len(multiprocessing.active_children()) == 2
            break
    with leaving_nothing(), pytest.raises(KeyError) as caught:
        fail_in_the_loop()
    assert caught.tb is not None
    with leaving_nothing():
        next(batches := iter(stuck()))
        del batches
    with leaving_nothing():
        next(batches := iter(stuck()))
        batches.close()


@pytest.mark.parametrize("is_deaf", [False, True])
def test_a_stuck_worker_is_unwound_or_else_killed(is_deaf, monkeypatch):
    monkeypatch.setattr(_pool, "_GRACE_SECONDS", 0 if is_deaf else 60)
    fork = multiprocessing.get_context("fork")
    lock, is_stuck = fork.Lock(), fork.RawValue("b")

    def stuck(index):
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() if is_deaf else [])
        with lock:
            is_stuck.value = 1
            while True:
                time.sleep(0.01 + 600 * is_deaf)

    with leaving_nothing():
        for _ in Loader(Items(2, lambda i: i and stuck(i)), 1, workers=1):
            wait_until(lambda: is_stuck.value)
            break
    assert lock.acquire(block=False) != is_deaf


@pytest.mark.parametrize("function", ["_starting.start", "_pool._stop", "_pool.time.monotonic"])
def test_ctrl_c_while_workers_start_or_stop(function, monkeypatch):
    name = f"shapegrad.data.{function}"
    real = pkgutil.resolve_name(name)

    def interrupted(*args):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        return real(*args)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(name, interrupted)
    try:
        with leaving_nothing(), pytest.raises(KeyboardInterrupt):
            list(Loader(range(2), 1, workers=2))
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_pass_outlives_the_thread_that_began_it():
    batches = iter(Loader(range(9), 1, workers=2))
    (thread := threading.Thread(target=next, args=[batches])).start()
    thread.join()
    assert rows(batches) == [[i] for i in range(1, 9)]


@contextlib.contextmanager
def script(source, folder):
    """Every worker holds the script's pipes, so `communicate` returns only once all have ended."""
    (folder / "main.py").write_text(textwrap.dedent(source))
    with subprocess.Popen(
        [sys.executable, "-W", "error", folder / "main.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("ending", ["Ctrl-C", "SIGKILL", "exit"])
def test_workers_end_with_the_program(ending, tmp_path):
    source = f"""
        import signal, threading, time, shapegrad as sg
        signal.signal(signal.SIGINT, signal.default_int_handler)

        class Stuck:
            def __len__(self):
                return 9
            def __getitem__(self, index):
                return index and time.sleep(600)

        batches, others = (iter(sg.data.Loader(Stuck(), 1, workers=2)) for _ in range(2))
        (thread := threading.Thread(target=next, args=[others])).start()
        thread.join()
        print(next(batches).item(), flush=True)
        if {ending != "exit"}:
            next(batches)
    """
    with script(source, tmp_path) as process:
        assert process.stdout.readline() == "0\n"
        if ending == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        elif ending == "SIGKILL":
            process.kill()
        errors = process.communicate(timeout=60)[1]
    if ending == "Ctrl-C":
        assert (errors.count("Traceback"), errors.splitlines()[-1]) == (1, "KeyboardInterrupt")
    else:
        assert errors == ""


def test_workers_leave_the_callers_signals_to_it():
    def signal_self(index):
        os.kill(os.getpid(), signal.SIGINT), os.kill(os.getpid(), signal.SIGTERM)
        return index

    before = signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    try:
        assert rows(Loader(Items(2, signal_self), 1, workers=1)) == [[0], [1]]
    finally:
        signal.signal(signal.SIGTERM, before)


def test_spawned_workers_go_on_from_a_saved_position(tmp_path):
    loader = resumable()
    next(batches := iter(loader))
    source = f"""
        import collections, json, multiprocessing, random, numpy as np, shapegrad as sg

        class Draws:
            def __init__(self, loads):
                self.loads = loads
            def __len__(self):
                return 7
            def __getitem__(self, i):
                self.loads[i] = 1
                return np.array([i, sg.rand((), sg.f64).item(), np.random.rand(), random.random()])

        def main():
            multiprocessing.set_start_method("spawn")
            Batch = collections.namedtuple("Batch", "x")
            data = Draws(multiprocessing.RawArray("b", 7))
            loader = sg.data.Loader(data, 2, True, 1, lambda items: Batch(np.stack(items)))
            loader.load_state_dict({loader.state_dict()})
            batches = [batch.x.tolist() for batch in loader if type(batch) is Batch]
            print(json.dumps([batches, sum(data.loads)]))

        if __name__ == "__main__":
            main()
    """
    with script(source, tmp_path) as process:
        output, errors = process.communicate(timeout=120)
    assert errors == ""
    assert json.loads(output) == [rows(batches), 5]


def test_a_dataset_that_cannot_be_spawned(monkeypatch):
    with pytest.raises(sg.ShapegradError, match="the dataset and collate must pickle"):
        _starting._pickled(Items(1, threading.Lock()))
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    with pytest.raises(sg.ShapegradError, match="pip install cloudpickle"):
        _starting._pickled(Items(1, lambda i: i))
