"""Programs with one size, axis or `trace` changed: those that raise are caught, and no others."""

import json
import subprocess
import sys

import pytest
from measure import CONTRADICTION, HERE


def measured(group, *arguments):
    """In a process of its own, because it forks and patches the examples' libraries."""
    command = [sys.executable, HERE / "measure.py", group, "--json", *arguments]
    return json.loads(subprocess.check_output(command))


def shares(rows, programs=12):
    originals = [row for row in rows if not row[1]]
    assert len(originals) >= programs
    assert [row for row in originals if row[2] or row[3]] == []
    assert [row for row in rows if row[3] and not row[2]] == []
    raising = [bool(found) for _, _, error, found in rows if error and error != CONTRADICTION]
    return sum(raising), len(raising)


@pytest.mark.parametrize("group", ["plain", pytest.param("stripped", marks=pytest.mark.slow)])
def test_a_sample(group):
    caught, raising = shares(measured(group, "--sample=3"))
    assert caught >= 0.8 * raising > 12


@pytest.mark.slow
def test_sizes_from_files_raise_no_false_alarm():
    caught, raising = shares(measured("configured"), programs=2)
    assert caught >= 0.5 * raising > 12


@pytest.mark.slow
def test_every_mutant():
    counts = {group: shares(measured(group)) for group in ("plain", "stripped", "annotated")}
    for groups in (["stripped"], ["annotated"], ["plain", "stripped"]):
        caught, raising = map(sum, zip(*(counts[x] for x in groups), strict=True))
        assert caught >= 0.95 * raising, counts
