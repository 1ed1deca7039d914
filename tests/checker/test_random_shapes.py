"""Random programs, right and wrong: the checker accepts exactly those that run, infers the types
that they have, and words an error as the run time does."""

import random

import pytest
from checkers import PRELUDE
from harness import annotation
from programs import ROUGH, SMOOTH, Program

DTYPES = {"real": "f64", "labels": "i64", "mask": "bool_"}
PER_FILE = 25


def generate(seed):
    """The lines of a function, of which only the last may be wrong, and that one's error."""
    program, failure = Program(random.Random(seed), slips=0.06), None
    for _ in range(6):
        failure = program.extend(SMOOTH + ROUGH)
        if failure is not None and seed % 2:  # otherwise it goes on, without that line
            break
        failure = None
    lines = [f"def program{seed}() -> None:"]
    for name, value in program.values.items():
        made = program.inputs.get(name)
        source = program.lines.get(name) or f"zeros({made.shape}, {DTYPES[made.kind]})"
        lines += [f"    {name} = {source}", f"    assert_type({name}, {annotation(value)})"]
    return (lines, None) if failure is None else ([*lines, f"    print({failure[0]})"], failure[1])


@pytest.mark.parametrize(
    "seeds",
    [range(200), pytest.param(range(200, 8000), marks=pytest.mark.slow)],
    ids=["quick", "all"],
)
def test_the_checker_agrees_with_the_run_time(seeds, checkers):
    files, expected = {}, []
    for seed in seeds:
        name = f"programs{seed // PER_FILE}"
        lines, error = generate(seed)
        files[name] = files.get(name, PRELUDE) + "\n".join(lines) + "\n"
        if error is not None:
            expected.append((name, files[name].count("\n"), f"{error}  [shape]"))
    assert 0.2 < len(expected) / len(seeds) < 0.5

    errors = checkers.with_plugin(files)
    found = [(name, *error) for name in files for error in errors[name]]
    disagreements = set(found) ^ set(expected)
    assert [
        (files[n].splitlines()[line - 1], text) for n, line, text in sorted(disagreements)
    ] == []
    assert len(found) == len(expected)
