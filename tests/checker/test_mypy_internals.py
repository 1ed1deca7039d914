"""A mypy that has renamed a private name costs some wording at most, and never a crash."""

import ast
import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import mypy
import pytest
from checkers import WITHOUT_TORCH
from mypy_caches import CHECK

import shapegrad
from shapegrad.distributions import Normal

PACKAGE = Path(shapegrad.__file__).parent

# Hides each attribute from the code that spells its name. mypy is compiled, so that is only ours.
LAUNCHER = """
import pkgutil, sys

def hide(cls, name):
    original = vars(cls)[name]

    def reached():
        caller = sys._getframe(2).f_code
        if name in caller.co_names + caller.co_consts:
            raise AttributeError(name)
        return original

    hidden = property(lambda x: reached().__get__(x), lambda x, y: reached().__set__(x, y))
    setattr(cls, name, hidden)

for path in sys.argv[1].split():
    owner, _, name = path.rpartition(".")
    hide(pkgutil.resolve_name(owner), name)

from shapegrad._cli import main

sys.exit(main(["check", *sys.argv[2:]]))
"""
PRIVATE = [
    "mypy.errors:Errors._watchers",
    "mypy.errors:ErrorWatcher._filter",
    "mypy.main:BuildResultThunk._result",
    "mypy.nodes:Var._fullname",
]
PROGRAM = """\
from typing import Literal as L

import shapegrad as sg
from sizes import WIDTH


def returned() -> sg.Tensor[tuple[L[3]]]:
    return sg.zeros((2,))


def added() -> None:
    sg.zeros((3,)) + sg.zeros((WIDTH,))


def plain(x: sg.Tensor) -> sg.Tensor:
    return x @ x


plain(sg.zeros((2, 3)))
"""


def errors_without(folder, cache, *names, is_width_cached=False, variables=()):
    """The line and the message of each error in the program, from a mypy that lacks the names."""
    mark = f"# {names} {is_width_cached}\n"  # a changed file is checked again
    (folder / "mypy.ini").write_text(WITHOUT_TORCH)
    (folder / "program.py").write_text(PROGRAM + mark)
    if not is_width_cached:
        (folder / "sizes.py").write_text(f"WIDTH = 4\n{mark}")
    flags = "--strict", "--show-traceback", f"--cache-dir={cache}"
    result = subprocess.run(
        [sys.executable, "-c", LAUNCHER, " ".join(names), *flags, "program.py"],
        cwd=folder,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | dict(variables),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (1, ""), result.stdout
    found = re.findall(r"^program.py:(\d+): error: (.*)$", result.stdout, re.M)
    return [(int(line), message) for line, message in found]


@pytest.fixture(scope="module")
def check_without(tmp_path_factory, mypy_caches):
    folder, cache = tmp_path_factory.mktemp("internals"), mypy_caches.copy(*CHECK, "--strict")
    return functools.partial(errors_without, folder, cache)


def assert_as_usual(errors):
    assert [line for line, _ in errors] == [8, 12, 16]
    assert [message.split(":")[0] for _, message in errors] == ["returned", "add", "matmul"]
    assert all(message.endswith("[shape]") for _, message in errors)


def test_nothing_changes_without_the_private_names(check_without):
    assert_as_usual(check_without(*PRIVATE))


@pytest.mark.slow
@pytest.mark.parametrize("name", PRIVATE)
def test_nothing_changes_without_one_of_them_and_the_cache_still_works(name, check_without):
    assert_as_usual(check_without(name))
    assert_as_usual(check_without(name, is_width_cached=True))


@pytest.mark.slow
def test_nothing_changes_on_a_copy_of_mypy_in_which_they_are_renamed(tmp_path):
    """The copy is of the Python sources, which mypy ships beside its compiled modules."""
    compiled = shutil.ignore_patterns("*.so", "*.pyd", "__pycache__")
    copy = shutil.copytree(Path(mypy.__file__).parent, tmp_path / "mypy", ignore=compiled)
    names = "|".join(x.rpartition(".")[2] for x in PRIVATE)
    for path in copy.rglob("*.py"):
        path.write_bytes(re.sub(rf"\b({names})\b".encode(), rb"\1_renamed", path.read_bytes()))
    folder = tmp_path / "project"
    folder.mkdir()
    variables = {"PYTHONPATH": str(tmp_path)}
    check = functools.partial(errors_without, folder, tmp_path / "cache", variables=variables)
    assert_as_usual(check())
    assert_as_usual(check(is_width_cached=True))
    assert [*copy.glob("__pycache__/errors.*")], "the copy was not the mypy that ran"


def test_messages_are_plainer_if_the_watchers_cannot_be_reached(check_without):
    errors = dict(check_without(*PRIVATE, "mypy.errors:Errors.get_watchers"))
    assert list(errors) == [8, 12, 16]
    assert errors[8].startswith("Incompatible return value type")


def test_the_command_says_so_if_it_cannot_follow_plain_code(tmp_path, monkeypatch, capsys):
    from shapegrad._check import analysis, command

    monkeypatch.setattr(analysis, "run_build", lambda *arguments: (object(), [], False))
    monkeypatch.setattr(sys, "setrecursionlimit", lambda limit: None)
    monkeypatch.chdir(tmp_path)
    Path("program.py").write_text("")
    assert command.check(["program.py"], may_exit=False) == 0
    assert "only annotated code was checked" in capsys.readouterr().err


def private_names(tree):
    """Those of other objects and other packages: as attributes, as strings and as imports."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name("self" | "os")):
                names = []
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                names = [name]
            case ast.Call(ast.Name("getattr" | "setattr" | "hasattr"), [_, ast.Constant(name), *_]):
                names = [name]
            case ast.MatchClass(kwd_attrs=names):
                pass
            case ast.ImportFrom(module) if not module.startswith("shapegrad"):
                names = [*module.split("."), *(x.name for x in node.names)]
            case _:
                names = []
        yield from (name for name in names if re.match("_[^_]|get_watchers", name))


def test_private_names_of_mypy_are_used_in_one_file():
    checkers = [*PACKAGE.glob("mypy/**/*.py"), *PACKAGE.glob("_check/**/*.py")]
    used = {
        path.relative_to(PACKAGE).as_posix(): set(private_names(ast.parse(path.read_text())))
        for path in (*checkers, PACKAGE / "testing.py", PACKAGE / "_cli.py")
    }
    used["mypy/_evaluation.py"] -= set(dir(shapegrad.Tensor))  # it reads our own tensors
    used["mypy/_distributions.py"] -= {*dir(shapegrad.Tensor), *dir(Normal), *vars(Normal(0, 1))}
    assert {file: names for file, names in used.items() if names} == {
        "mypy/_internals.py": {"_fullname", "get_watchers"}  # the tests above take each away
    }


def test_the_follower_does_not_use_mypy():
    files = [*PACKAGE.glob("_follow/**/*.py")]
    assert files
    assert not [x for x in files if re.search(r"^\s*(from|import) mypy", x.read_text(), re.M)]
