"""Each public name has a docstring with its arguments, its result and an example that runs."""

import ast
import dataclasses
import doctest
import functools
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from mypy_caches import CHECK
from test_interface import PUBLIC, members

import shapegrad as sg
from shapegrad import nn, optim

PACKAGE = Path(sg.__file__).parent
TREES = {path: ast.parse(path.read_text("utf-8")) for path in sorted(PACKAGE.rglob("*.py"))}


def named_in(docstring, title):
    """The names that a section such as `Args:` describes."""
    section = re.search(rf"(?m)^{title}:\n((?:    .*\n?)*)", docstring)
    return re.findall(r"(?m)^    \**(\w+): \S", section[1]) if section else []


def section_faults(docstring, title, function):
    parameters = inspect.signature(function).parameters if function else ()
    expected = [name for name in parameters if name not in ("self", "cls")]
    found = named_in(docstring, title)
    yield from (f"`{title}:` omits {name}" for name in expected if name not in found)
    yield from (f"`{title}:` has {name}, but no such argument" for name in {*found} - {*expected})


def result_faults(docstring, function):
    has_result = inspect.signature(function).return_annotation not in (None, "None")
    has_result &= "contextlib" not in function.__code__.co_filename
    if has_result and not re.search(r"(?m)^(Returns|Yields):\n    \S", docstring):
        yield "it has no `Returns:`"


def constructor(cls):
    """The one that a user calls, if it is written in the project."""
    if dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        return cls
    own = [x for x in (cls.__init__, cls.__new__) if inspect.isfunction(x)]
    own = [x for x in own if x.__module__.startswith(("shapegrad", __name__))]
    return own[0] if own and cls is not sg.Tensor else None


def faults(name, x, docstring):
    if not docstring:
        return ["it has no docstring"]
    found = []
    if inspect.isfunction(x):
        found += [*section_faults(docstring, "Args", x), *result_faults(docstring, x)]
    elif inspect.isclass(x):
        found += section_faults(docstring, "Args", constructor(x))
        if issubclass(x, nn.Module) and x is not nn.Module:
            found += section_faults(docstring, "Inputs", x.__call__)
            found += result_faults(docstring, x.__call__)
    examples = "".join(x.source for x in doctest.DocTestParser().get_examples(docstring))
    if not isinstance(x, property) and not re.search(rf"\b{name}\b", examples):
        found.append("no example uses it")
    return found


@functools.cache
def alias_docstrings():
    """Python drops the string that follows a type alias, but editors and the reference show it."""
    return {
        alias.target.id: inspect.cleandoc(after.value.value)
        for tree in TREES.values()
        for alias, after in zip(tree.body, tree.body[1:], strict=False)
        if isinstance(alias, ast.AnnAssign) and is_text(after)
    }


def is_text(node):
    return isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str)


def documented():
    """Each public name, and each method and property but for operators, with its docstring."""
    for path, x in PUBLIC.items():
        name = path.rpartition(".")[2]
        if inspect.ismodule(x):
            continue
        if not (inspect.isclass(x) or inspect.isfunction(x)) or "shapegrad" not in x.__module__:
            yield path, (name, None, alias_docstrings().get(name))
            continue
        if name.isidentifier():  # the others are what a public function returns
            yield path, (name, x, inspect.cleandoc(x.__doc__ or ""))
        for line in members(path, x) if inspect.isclass(x) else ():
            name = re.match(r"\w+", line.removeprefix(f"{path}."))[0]
            member = inspect.getattr_static(x, name)
            is_code = inspect.isfunction(member) or isinstance(member, property)
            if is_code and not name.startswith("_") and member not in FUNCTIONS:
                yield f"{path}.{name}", (name, member, inspect.getdoc(member))


FUNCTIONS = {x for x in PUBLIC.values() if inspect.isfunction(x)}
DOCUMENTED = dict(documented())


@pytest.mark.parametrize("path", DOCUMENTED)
def test_a_public_name_is_described(path):
    assert faults(*DOCUMENTED[path]) == []


def test_an_omitted_argument_is_a_fault():
    def scale(x, factor=2, *more, **options) -> float:
        """Scales.

        Args:
            x: A number.
            factor: What it is multiplied by,
                on two lines: and with a colon.
            *more: Ignored.
            **options: Ignored.

        Returns:
            The product.

        >>> scale(1)
        2
        """

    def faults_with(old, new):
        return faults("scale", scale, inspect.getdoc(scale).replace(old, new))

    assert faults_with("", "") == []
    assert faults_with("    x: A number.\n", "") == ["`Args:` omits x"]
    assert faults_with("x: A number.", "x:") == ["`Args:` omits x"]
    assert faults_with("**options", "y") == [
        "`Args:` omits options",
        "`Args:` has y, but no such argument",
    ]
    assert faults_with("Returns:", "") == ["it has no `Returns:`"]
    assert faults_with("scale(1)", "2") == ["no example uses it"]


def test_a_layer_describes_its_constructor_and_its_call():
    class Gate(nn.Module):
        def __init__(self, width): ...
        def __call__(self, x, mask=None) -> None: ...

    docstring = "A gate.\n\nInputs:\n    x: Any shape.\n\n>>> Gate(1)"
    assert faults("Gate", Gate, docstring) == ["`Args:` omits width", "`Inputs:` omits mask"]


def examples_in(tree):
    return [x.value for x in ast.walk(tree) if is_text(x) and ">>> " in x.value.value]


@pytest.mark.parametrize(
    "path",
    [path for path, tree in TREES.items() if examples_in(tree)],
    ids=lambda path: path.relative_to(PACKAGE).as_posix(),
)
def test_the_examples_run(path, mypy_caches, monkeypatch, tmp_path):
    if path == PACKAGE / "testing.py":
        monkeypatch.setenv("MYPY_CACHE_DIR", str(mypy_caches.copy(*CHECK)))
    monkeypatch.chdir(tmp_path)
    report = []
    for text in examples_in(TREES[path]):
        names = {"sg": sg, "nn": nn, "optim": optim, "np": np, "__name__": "__main__"}
        test = doctest.DocTestParser().get_doctest(text.value, names, "", path, text.lineno - 1)
        sg.seed(0)
        doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, out=report.append)
    assert not report, "".join(report)
