"""`sg.data`."""

import gzip
import random

import numpy as np
import pytest
from test_files import damaged

import shapegrad as sg
from examples import idx


def test_batches_keep_rows_together_and_shuffle_anew():
    rows = np.arange(10)
    batches = sg.data.batches(rows, sg.tensor(rows * 2), batch_size=4, shuffle=True)
    epochs = [[(a.tolist(), b.tolist()) for a, b in batches] for _ in range(2)]
    assert (len(batches), [len(a) for a, _ in epochs[0]]) == (3, [4, 4, 2])
    assert sorted(x for a, _ in epochs[0] for x in a) == rows.tolist()
    assert all([2 * x for x in a] == b for a, b in epochs[0])
    sg.seed(0)
    assert epochs[1] != epochs[0] == [(a.tolist(), b.tolist()) for a, b in batches]
    assert [x.tolist() for (x,) in sg.data.batches(rows, batch_size=4, drop_last=True)] == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
    ]


def test_batches_refuse_rows_that_do_not_pair():
    with pytest.raises(sg.ShapeError, match=r"same number of rows, got \(3,\) and \(2, 3\)"):
        sg.data.batches(np.ones(3), np.ones((2, 3)), batch_size=1)
    with pytest.raises(ValueError, match="batch_size must be positive"):
        sg.data.batches(np.ones(3), batch_size=0)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx(pack, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(pack(bytes.fromhex("00000b02 00000001 00000002 0102 fffe")))
    assert sg.tensor(sg.data.read_idx(path), dtype=sg.i32).tolist() == [[258, -2]]
    for data, cause in {
        b"": "truncated",
        b"<html>": "not an IDX file",
        bytes.fromhex("00000802 7fffffff 7fffffff 00"): "truncated",
        bytes.fromhex("00000801 00000001 0000"): "more data than its shape",
    }.items():
        path.write_bytes(pack(data))
        with pytest.raises(sg.ShapegradError, match=cause):
            sg.data.read_idx(path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_fuzzed_idx_loads_or_gives_a_clear_error(pack, tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "file", 0
    original = pack(idx(np.arange(12).reshape(2, 2, 3)))
    for _ in range(1000):
        path.write_bytes(damaged(original, rng))
        try:
            sg.data.read_idx(path)
        except sg.ShapegradError:
            refused += 1
    assert refused > 300
