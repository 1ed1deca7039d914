"""Containers, and the methods of a module that visit its parts, any of which may be unknown."""

import functools
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import attributes, heap, library, provenance, sequences
from shapegrad._follow.calls import call, models
from shapegrad._follow.joins import options_of
from shapegrad._follow.loops import for_each, map_items
from shapegrad._follow.paths import Raised
from shapegrad._follow.state import run
from shapegrad._follow.values import Either, Parts, Several, Unknown, is_whole
from shapegrad._rules.containers import check_input_count
from shapegrad._rules.errors import TapeError
from shapegrad.nn import init
from shapegrad.nn._containers import AddInto, Residual, Sequential, SplitInto, _Container, add_alike
from shapegrad.nn._layer import on_one_tape
from shapegrad.nn._module import ANY_RANK, Module, Wrapper
from shapegrad.nn._state import Parameter, State


def new_container(cls: Any, *args: Any, **kwargs: Any) -> Any:
    made = library.annotate(cls.__new__(cls), source=run.site)
    heap.new(vars(made))
    call(made.__init__, args, kwargs)
    return made


for _cls in (Sequential, SplitInto, AddInto, Residual):
    models(_cls)(functools.partial(new_container, _cls))


@models(_Container.__init__)
def _hold(container: Any, *layers: Any) -> None:
    if len(layers) == 1 and isinstance(layers[0], list | tuple):
        layers = tuple(layers[0])
    heap.assign(vars(container), "_layers", tuple(sequences.spelled(layers)))
    try:
        library.apply(_try_each_rank, [container])
    except Raised as raised:
        for index, layer in enumerate(container._layers):
            if raised.finding and raised.finding.message.startswith(container._at(index, "")):
                raised.finding.notes.clear()
                library.point_to_layer(raised.finding, layer)
        raise


def _try_each_rank(container: Any) -> None:
    container._possible_outputs(ANY_RANK)


def _through(container: Any, entry: tuple[int | None, Any], x: Any, node: Any) -> Any:
    (index, layer), run.node = entry, node
    try:
        return call(layer, [x])
    except Raised as raised:
        if raised.finding and index is not None and not isinstance(raised.value, TapeError):
            raised.finding.message = container._at(index, raised.finding.message)
        raise


def _numbered(container: Any) -> list[Any]:
    layers, is_known = container._layers, is_whole(container._layers)
    return [
        Several((None, x.item), x.count) if type(x) is Several else (at if is_known else None, x)
        for at, x in enumerate(layers)
    ]


@models(Sequential.__call__)
def _sequential(container: Any, x: Any) -> Any:
    state, node = heap.new({"x": x}), run.node

    def turn(entry: Any) -> None:
        heap.assign(state, "x", _through(container, entry, state["x"], node))

    if is_whole(container._layers):
        for entry in _numbered(container):
            turn(entry)
    else:
        for_each(_numbered(container), turn)
    return state["x"]


@models(SplitInto.__call__)
def _split_into(container: Any, x: Any) -> Any:
    node = run.node
    return Parts(
        map_items(
            lambda entry: _through(container, entry, x, node), _numbered(container), heap.new([])
        )
    )


@models(AddInto.__call__)
def _add_into(container: Any, inputs: Any) -> Any:
    node = run.node
    if not isinstance(inputs, tuple | list) or not is_whole([*inputs, *container._layers]):
        return library.unchecked(run.cause("the number of inputs is not known"))
    library.apply(check_input_count, [len(inputs), len(container._layers)])
    inputs = sequences.unpack(library.apply(on_one_tape, [list(inputs)]), len(inputs), None)
    results = [
        _through(container, entry, x, node)
        for entry, x in zip(_numbered(container), inputs, strict=True)
    ]
    return functools.reduce(lambda a, b: library.apply(add_alike, ["AddInto", a, b]), results)


@models(Residual.__init__)
def _make_residual(residual: Any, layer: Any) -> None:
    heap.assign(vars(residual), "layer", layer)


@models(Residual.__call__)
def _residual(residual: Any, x: Any) -> Any:
    return library.apply(add_alike, ["Residual", x, call(residual.layer, [x])])


models(_Container.__len__)(lambda container: sequences.length(container._layers))
models(_Container.__iter__)(lambda container: list(container._layers))


@models(_Container.__getitem__)
def _item(container: Any, index: Any) -> Any:
    found = sequences.item_at(container._layers, index)
    return new_container(container._builtin(), *found) if type(index) is slice else found


@models(Module.__call__)
def _not_callable(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A class that lacks `forward` too may be a base, which is only being tried."""
    if run.doubts_classes:
        return library.unchecked(run.cause("the program may have changed Module.__call__"))
    is_misnamed = hasattr(module, "forward")
    return library.apply(Module.__call__, [module] if is_misnamed else [module, *args])


def members(module: Any) -> tuple[list[tuple[Any, Any]], bool]:
    """The named modules and tensors in a module, and whether those are surely all."""
    found: dict[int, tuple[Any, Any]] = {id(module): ("", module)}
    seen, doubts = {id(module)}, list[object]()

    def visit(name: Any, x: Any) -> None:
        if type(x) is Unknown and not x.is_data and "size" not in x.memo:
            doubts.append(x)
        if id(x) in seen or not isinstance(
            x, State | Module | list | tuple | dict | Either | Several
        ):
            return
        seen.add(id(x))
        run.spend()
        if isinstance(x, State | Module):
            found[id(x)] = name, x
        if isinstance(x, Either | Several):
            doubts.append(x)
        for key, inner in _parts(x):
            visit(name if key is None else f"{name}.{key}", inner)

    while isinstance(module, Wrapper):
        module = module.module
        found[id(module)] = "", module
    for key, part in _parts(module):
        visit(str(key), part)
    return list(found.values()), not doubts


def _parts(x: Any) -> list[tuple[Any, Any]]:
    if isinstance(x, Wrapper):
        return [(None, x.module)]
    if isinstance(x, Module):
        return list(x._attributes())
    if isinstance(x, Either | Several):
        return [(None, option) for option in ([x.item] if type(x) is Several else options_of(x))]
    return [] if isinstance(x, Value) else list(x.items() if isinstance(x, dict) else enumerate(x))


def _listing(kind: type, is_named: bool, module: Any) -> Any:
    found, is_complete = members(module)
    kept = [(name, x) if is_named else x for name, x in found if isinstance(x, kind)]
    rest = run.unknown("some parts of this module are not known")
    more = Several((rest.derived(), rest) if is_named else rest, sequences.any_index())
    return heap.new(kept if is_complete else [*kept, more])


models(Module.modules)(functools.partial(_listing, Module, False))
models(Module.named_modules)(functools.partial(_listing, Module, True))
models(Module.parameters)(functools.partial(_listing, Parameter, False))
models(Module.named_parameters)(functools.partial(_listing, Parameter, True))


def _setting(kind: type, name: str, module: Any, value: Any) -> Any:
    for _, x in members(module)[0]:
        if isinstance(x, kind):
            attributes.put_plainly(x, name, value)
    return module


models(Module.train)(lambda module, mode=True: _setting(Module, "training", module, mode))
models(Module.eval)(lambda module: call(attributes.get(module, "train"), [False]))
models(Module.freeze)(lambda module: _setting(Parameter, "requires_grad", module, False))
models(Module.unfreeze)(lambda module: _setting(Parameter, "requires_grad", module, True))


@models(Module.apply)
def _apply(module: Any, fn: Any) -> Any:
    for _, x in reversed(members(module)[0]):
        if isinstance(x, Module):
            call(fn, [x])
    return module


def _initialise(function: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """Checks an initialiser, unless its tensor is a join of several parameters."""
    is_plain = isinstance(tensor, Value) and not tensor._status.is_parameter and not tensor._version
    if isinstance(tensor, State) or (is_plain and not provenance.of(tensor).tape_doubt):
        library.apply(function, [tensor, *args], kwargs)
    return tensor


for _name in init.__all__:
    if _name.endswith("_"):
        models(getattr(init, _name))(functools.partial(_initialise, getattr(init, _name)))
