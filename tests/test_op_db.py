"""PyTorch's own samples through our operations: `make test-torch`. See `op_db/`."""

import functools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from op_db.tables import ADAPTERS

import shapegrad as sg

# Each is wrong in one way, which the first failure must name.
WRONG = {
    "value": ("exp", lambda x: x.exp() * 1.000001, "another result 0"),
    "shape": ("exp", lambda x: x.exp()[None], "another shape"),
    "dtype": ("floor", lambda x: x.floor().astype(sg.f32), "another dtype"),
    "type": ("exp", lambda x: x.detach().exp().numpy(), "another type"),
    "no gradient": ("exp", lambda x: x.detach().exp(), "another gradient 0"),
    "transposed gradient": (
        "neg",
        lambda x: -x.detach() - (x - x.detach()).T,
        "another gradient 0",
    ),
    "second gradient": ("mul", lambda a, b: a * b.detach(), "another gradient 1"),
    "new refusal": ("exp", lambda x: x.exp().squeeze(7), "ShapeError"),
    "refused dtype": ("neg", lambda x: (-x).affine(1.0, 0.0), "DTypeError"),
    "crash": ("exp", lambda x: 1 / 0, "ZeroDivisionError"),
    "mistake taken": ("fliplr", lambda x: x.flip(min(1, x.ndim - 1)), "another outcome"),
}


def _run(name):
    from op_db.runner import run

    entry, adapter, _ = WRONG.get(name) or (name, ADAPTERS[name], None)
    return run(entry, adapter)


@pytest.fixture(scope="module")
def run():
    """Runs an entry in another process, whose global state the database is free to change."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield functools.cache(lambda name: pool.submit(_run, name).result())


@pytest.mark.torch
@pytest.mark.parametrize("name", ADAPTERS)
def test_no_sample_is_wrong_and_enough_are_compared(name, run):
    tally = run(name)
    assert not tally.failures, "\n".join(tally.failures[:10])
    assert tally.counts, tally


@pytest.mark.torch
def test_at_least_400_entries_count(run):
    assert sum(run(name).counts for name in ADAPTERS) >= 400


@pytest.mark.torch
@pytest.mark.parametrize("way", WRONG)
def test_a_wrong_adapter_is_caught(way, run):
    tally = run(way)
    assert not tally.counts
    assert WRONG[way][2] in tally.failures[0]


@pytest.mark.torch
def test_the_database_stays_out_of_this_process(run):
    assert run("abs").counts
    assert "torch.testing._internal.common_utils" not in sys.modules
