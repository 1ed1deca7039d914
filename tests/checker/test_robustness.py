"""The same answers however mypy is run, no crash on odd code, and no change to other code."""

import ast
import contextlib
import inspect
import random
import re
import subprocess
import sys
import sysconfig
import warnings
from pathlib import Path

import pytest
from cases import CASES
from checkers import PRELUDE, SNIPPETS
from mypy_caches import CHECK, PLAIN_MYPY

import shapegrad as sg
from shapegrad import nn

MODEL = (Path(__file__).parent / "models" / "gpt.py").read_text()
SIZES = "from typing import Final\nWIDTH: Final = 8\n"
USER = """\
from gpt import Config, Gpt, Hidden, Batch, C, P, T
from sizes import WIDTH

import shapegrad as sg

def swapped(x: Hidden[Batch, T, C, P]) -> Hidden[T, Batch, C, P]:
    return x

model = Gpt(Config(11, WIDTH, 2))
model.blocks[0](sg.zeros((Batch(1), 5, 8)))
model.blocks[0].mlp(sg.zeros((3, 7)))
"""


def run(folder, *command):
    result = subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode in (0, 1), result.stdout + result.stderr
    return sorted(re.findall(r"^\S+ (?:error|note): .*", result.stdout, re.M))


@pytest.mark.slow
def test_cold_cached_parallel_and_daemon_agree_through_edits(tmp_path):
    settings = "[mypy]\nplugins = shapegrad.mypy\nallow_redefinition = true\nstrict = true\n"
    (tmp_path / "mypy.ini").write_text(settings)
    for name, source in (SNIPPETS | {"gpt": MODEL, "sizes": SIZES, "user": USER}).items():
        (tmp_path / f"{name}.py").write_text(source)

    def in_user(errors):
        return [error.split(": ", 2)[2] for error in errors if error.startswith("user.py")]

    try:
        first = run(tmp_path, "mypy", ".")
        assert in_user(first) == [
            "Sequential: layer 0: Linear: expected 8 input features, got 7: "
            "(3, 7) into Linear(8, 32)  [shape]",
            "swapped: return value: expected shape (T, Batch, C), got (Batch, T, C)  [shape]",
        ]
        assert run(tmp_path, "mypy", ".") == run(tmp_path, "mypy.dmypy", "run", ".") == first

        (tmp_path / "user.py").write_text(USER + "\n")  # the model now comes from the cache
        assert run(tmp_path, "mypy", ".") == run(tmp_path, "mypy.dmypy", "run", ".") == first

        (tmp_path / "sizes.py").write_text(SIZES.replace("8", "7 "))
        changed = run(tmp_path, "mypy", ".")
        assert (
            "Block: argument x: expected shape (Batch, 5, 7), got (Batch, 5, 8)  [shape]"
            in in_user(changed)
        )
        assert run(tmp_path, "mypy.dmypy", "run", ".") == changed
        assert run(tmp_path, "mypy", "--cache-dir=other", "--num-workers=2", ".") == changed
    finally:
        subprocess.run(
            [sys.executable, "-m", "mypy.dmypy", "kill"], cwd=tmp_path, capture_output=True
        )


ODD = """
x, x, x, x, i, b, any, either, x[0], x.trace(), None, 0, -1, 2, 10**30, 1 // 0, n, c, c - c,
-c, c // 0, 1.5, True, 'same', 'ij->', '', (), (0,), (1, 2), (n, c), ((1, 2), (3,)),
(*x.shape, *open.shape), [], [x], [x, 1], [[1], 2], [*xs], xs, open, whole, packed, ...,
slice(1), sg.f64, sg.Float, sg.Cpu(), sg, undefined, lambda: x, lambda v: v, x.sum, nn.Linear,
nn.Linear(c, n), print(), {}, (yield), (k := 3)
"""
ODD_TYPES = ["int", "tuple[sg.Mul[B]]", "tuple[str], int", "tuple[sg.Div[C, L[0]]]", "Nothing"]
HEADER = """
def f{}(
    x: Tensor[tuple[B, C, L[3], L[4]]], i: Tensor[tuple[B], i64], b: Tensor[tuple[()], bool_],
    any: Any, either: Tensor | int | None, open: Tensor, whole: Tensor[S, E, Any, T],
    packed: Tensor[tuple[*Bs, C]], xs: list[Tensor], n: int, c: C,
) -> Any:
"""


def odd_call(rng, arguments):
    module = rng.choice([sg, sg, nn])
    name = rng.choice(
        [name for name in module.__all__ if inspect.isfunction(getattr(module, name))]
    )
    parameters = list(inspect.signature(getattr(module, name)).parameters)
    given = [rng.choice(arguments[:12] if rng.random() < 0.4 else arguments) for _ in parameters]
    count = rng.randint(min(1, len(given)), len(given))
    named = [f"{key}={value}" for key, value in zip(parameters[count:], given[count:], strict=True)]
    written = given[:count] + rng.sample(named, rng.randint(0, len(named)))
    if written and hasattr(sg.Tensor, name) and rng.random() < 0.5:
        return f"({rng.choice(arguments[:8])}).{name}({', '.join(written[1:])})"
    return f"{'sg' if module is sg else 'nn'}.{name}({', '.join(written)})"


def odd_statement(rng):
    while True:
        statement = _odd_statement(rng)
        with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
            compile(HEADER.format(0) + f"    {statement}", "odd", "exec")
            return statement


def _odd_statement(rng):
    arguments = [ast.unparse(item).strip() for item in ast.parse(f"({ODD})", mode="eval").body.elts]
    arguments = [
        f"({x})" if x.startswith(("lambda", "yield")) or " " in x else x for x in arguments
    ]
    one, two, three = (rng.choice(arguments) for _ in range(3))
    return rng.choice(
        [
            *[lambda: odd_call(rng, arguments)] * 6,
            lambda: re.sub(
                r"\b[a-e]\b|\b\d\b",
                lambda _: f"({rng.choice(arguments)})",
                rng.choice(CASES).source,
            ),
            lambda: f"{rng.choice(['x', 'open', 'whole', 'packed'])}[{one}, {two} : {three}]",
            lambda: f"x {rng.choice(['+', '@', '<<', '==', '//'])} {one}",
            lambda: f"nn.Sequential({one}, {two})({three})",
            lambda: f"f0({one}, *{two}, c={three})",
            lambda: f"v: Tensor[{rng.choice(ODD_TYPES)}] = {one}; v.T + v[0]",
        ]
    )()


@pytest.mark.parametrize("count", [300, pytest.param(20_000, marks=pytest.mark.slow)])
def test_odd_and_half_written_code_never_crashes_it(count, checkers):
    rng, programs = random.Random(count), {}
    for index in range(count):
        name = f"odd{index // 100}"
        programs[name] = (
            programs.get(name, PRELUDE) + HEADER.format(index % 100) + f"    {odd_statement(rng)}\n"
        )
    errors = [text for found in checkers.with_plugin(programs).values() for _, text in found]
    assert sum(text.endswith("[shape]") for text in errors) > count / 30


def test_deep_nesting_does_not_take_exponential_time(checkers):
    """At this depth, work that doubled with each level would never end."""
    nested = "x"
    for _ in range(12):
        nested = f"sg.concat([sg.mean(f(x + {nested})[None], axis=0)])"
    source = PRELUDE + f"def f(x: Tensor[tuple[B]]) -> Tensor[tuple[B]]:\n    return {nested}\n"
    assert checkers.with_plugin({"nested": source}) == {}


# The follower works on each of the last two for a quarter of a minute.
@pytest.mark.parametrize(
    ("names", "fewest"),
    [
        (["statistics"], 50),
        pytest.param(["statistics", "dataclasses", "tomllib/_parser"], 100, marks=pytest.mark.slow),
    ],
    ids=["quick", "long"],
)
def test_code_without_tensors_gets_mypys_own_answers(names, fewest, tmp_path, mypy_caches):
    """Modules of the standard library, which have many errors under `--strict`."""
    for name in names:
        source = Path(sysconfig.get_path("stdlib"), f"{name}.py").read_text()
        (tmp_path / f"copy_of_{Path(name).name}.py").write_text(
            "import shapegrad\n"
            + source.replace("from __future__", "#").replace("from .", "from tomllib.")
        )

    def messages(*command):
        cache = mypy_caches.copy(*command, "--strict")
        flags = "--strict", "--local-partial-types", f"--cache-dir={cache}"
        return run(tmp_path, *command, *flags, ".")

    plain = messages(*PLAIN_MYPY)
    assert len(plain) > fewest
    assert messages(*CHECK) == plain
