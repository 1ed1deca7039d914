"""Each mistake is one error, on its line; its twin has an exact type; running it raises alike."""

import re
from pathlib import Path

import pytest
from mistakes import FLAVOURS, KINDS, LINE, MISTAKES

CASES = {
    f"kind{mistake.kind}_{index}_{flavour}": (mistake, flavour)
    for index, mistake in enumerate(MISTAKES)
    for flavour in FLAVOURS
}
each_case = pytest.mark.parametrize("name", CASES)


def wording(mistake, flavour):
    return mistake.wording(flavour).replace("4 * 12", "48")


def programs(is_exact):
    wrong = {f"wrong_{name}": x.wrong_program(flavour) for name, (x, flavour) in CASES.items()}
    right = {
        f"right_{name}": x.right_program(flavour, is_exact) for name, (x, flavour) in CASES.items()
    }
    return wrong | right


@pytest.fixture(scope="module")
def errors(checkers):
    return checkers.with_plugin(programs(is_exact=True))


@pytest.fixture(scope="module")
def plain_errors(checkers):
    return [
        check(programs(is_exact=False)) for check in (checkers.without_plugin, checkers.pyright)
    ]


@each_case
def test_it_is_one_error_on_its_line(name, errors):
    assert errors[f"wrong_{name}"] == [(LINE, f"{wording(*CASES[name])}  [shape]")]


@each_case
def test_its_twin_checks_exactly_and_runs(name, errors):
    assert errors[f"right_{name}"] == []
    mistake, flavour = CASES[name]
    exec(mistake.right_program(flavour, is_exact=False), {})


@pytest.mark.parametrize("name", [name for name, (x, _) in CASES.items() if x.error])
def test_running_it_raises_the_same_words(name):
    mistake, flavour = CASES[name]
    with pytest.raises(mistake.error) as raised:
        exec(mistake.wrong_program(flavour), {})
    assert str(raised.value) == wording(mistake, "literal")


def test_plain_mypy_and_pyright_accept_every_twin(plain_errors):
    assert [
        name for found in plain_errors for name in found if found[name] and "right" in name
    ] == []


def test_the_manuals_table_is_what_mypy_and_pyright_do(errors, plain_errors):
    rows = []
    for kind, title in KINDS.items():
        names = [name for name, (mistake, _) in CASES.items() if mistake.kind == kind]
        assert names
        caught = [
            [any(line == LINE for line, _ in found[f"wrong_{name}"]) for name in names]
            for found in (errors, *plain_errors)
        ]
        verdicts = ["yes" if all(x) else "some" if any(x) else "no" for x in caught]
        rows.append(f"| {kind} | {title} | {' | '.join(verdicts)} |")
    page = (Path(__file__).parents[2] / "docs" / "checking.md").read_text()
    assert re.findall(r"^\| \d+ \|.*", page, re.M) == rows, "\n".join(rows)
