"""The public names and signatures, which every later release must keep.

After adding to them, write the file again with `make generate`.
"""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import shapegrad as sg

PINNED = Path(__file__).with_name("interface.txt")
# Python 3.14 gives an annotated class a function of its own making, `__annotate_func__`.
PRIVATE = r"_(?!_)|__(init_subclass|reduce|del|setattr|repr|annotate|annotate_func)__"


def signature(function):
    """Names, kinds and defaults. The checker's tests hold the types."""
    found = inspect.signature(function)
    bare = [x.replace(annotation=x.empty) for x in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def members(name, cls):
    for attribute in dir(cls):
        owner = next(base for base in cls.__mro__ if attribute in vars(base))
        is_inherited = any(issubclass(base, owner) for base in cls.__mro__[1:] if base in CLASSES)
        is_private = re.match(PRIVATE, attribute)
        if owner.__module__.startswith("shapegrad") and not is_inherited and not is_private:
            member = inspect.getattr_static(cls, attribute)
            if inspect.isfunction(member):
                if (
                    Path(member.__code__.co_filename).is_relative_to(sg.__path__[0])
                    and member.__name__ != "_refuse_in_place"
                ):
                    yield f"{name}.{attribute}{signature(member)}"
            elif not attribute.startswith("_"):
                yield f"{name}.{attribute}"


NAMESPACES = [sg] + [
    importlib.import_module(x.name)
    for x in pkgutil.walk_packages(sg.__path__, "shapegrad.")
    if "._" not in x.name and x.name != "shapegrad.mypy"
]
PUBLIC = {
    f"{module.__name__.replace('shapegrad', 'sg')}.{name}": getattr(module, name)
    for module in NAMESPACES
    for name in module.__all__
}
PUBLIC["sg.compile()"] = type(sg.compile(print))
PUBLIC["sg.Tensor.at[]"] = type(sg.zeros(()).at[()])
CLASSES = [x for x in PUBLIC.values() if isinstance(x, type)]


def interface():
    for name, x in sorted(PUBLIC.items()):
        if isinstance(x, type):
            yield name
            yield from members(name, x)
        else:
            yield name + (signature(x) if inspect.isfunction(x) else "")


def test_the_interface_is_the_pinned_one():
    assert list(interface()) == PINNED.read_text().splitlines()


def lost(before, after):
    """The lines that are gone, and have not just gained optional arguments at their end."""
    optional = r"(?:(?:, )?(?:\*|\w+=.*))*\)"
    return [
        line
        for line in sorted(set(before) - set(after))
        if not any(
            x.startswith(line[:-1]) and re.fullmatch(optional, x[len(line) - 1 :]) for x in after
        )
    ]


def test_only_additions_can_be_pinned():
    before = ["sg.f(x)", "sg.g(x, y=1)", "sg.h(x)", "sg.k(x, y=1)", "sg.C"]
    after = ["sg.f(x, *, y=1)", "sg.g(x)", "sg.h(x, y)", "sg.k(x, y=12)", "sg.new(x)"]
    assert lost(before, after) == ["sg.C", "sg.g(x, y=1)", "sg.h(x)", "sg.k(x, y=1)"]


if __name__ == "__main__":
    lines = list(interface())
    if gone := lost(PINNED.read_text().splitlines(), lines):
        raise SystemExit(f"These are released, so they must stay as they are: {gone}")
    PINNED.write_text("".join(f"{line}\n" for line in lines))
