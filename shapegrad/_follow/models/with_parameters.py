"""`with_parameters`, for a module and for values of which some may be unknown."""

import types
from dataclasses import replace
from typing import Any

from shapegrad._core.abstract import abstract_tensor
from shapegrad._core.spec import same_type
from shapegrad._core.value import Value
from shapegrad._follow import heap, library, provenance, trees
from shapegrad._follow.calls import Model, blank, call, models
from shapegrad._follow.joins import settled
from shapegrad._follow.models.layers import members
from shapegrad._follow.operators import operand
from shapegrad._follow.paths import fail, for_each_case
from shapegrad._follow.provenance import TapeDoubt
from shapegrad._follow.state import run
from shapegrad._follow.values import OTHERS, Unknown
from shapegrad.nn._module import Module
from shapegrad.nn._state import State
from shapegrad.nn._with_parameters import StandIn, in_place_of, named_state, with_parameters


@models(with_parameters)
def _with_parameters(module: Any, values: Any) -> Any:
    return for_each_case(_in_one_case, module, values)


def _in_one_case(module: Any, values: Any) -> Any:
    if not isinstance(module, Module):
        return Unknown(module.cause) if type(module) is Unknown else run.unknown()
    found, is_complete = members(module)
    state = {name: x for name, x in module._find(ties=True) if isinstance(x, State)}
    given = values if isinstance(values, dict) else {OTHERS: values}
    others: dict[int, Any] = {}
    if OTHERS in given or not given.keys() <= state.keys():
        others = {id(x): _stand_in(x, None) for _, x in found if isinstance(x, State)}
    for name, value in given.items():
        if name in state:
            others[id(state[name])] = _stand_in(state[name], _checked(name, state[name], value))
        elif name != OTHERS and is_complete and type(name) is str:
            try:
                named_state(state, name)
            except KeyError as error:
                fail(error, run.finding(error.args[0]))
    return _Copier(others).copy(module)


def _checked(name: str, old: Any, value: Any) -> Any:
    if trees.is_tensor(value := operand(value)):
        library.apply(_check_value, [f"with_parameters: {name}", old, value])
    return settled(value)


def _check_value(what: str, old: Value, value: Value) -> None:
    same_type(what, value._spec, old._spec)


def _stand_in(old: Any, value: Any) -> Any:
    """Whatever the value is, the run time sees to it that it has the type of `old`."""
    if not isinstance(value, Value):
        made = StandIn(abstract_tensor(old._spec), is_trainable=True)
        return provenance.remember(made, replace(provenance.of(old), tape_doubt=TapeDoubt.TRACED))
    given: Any = value if value._spec == old._spec else provenance.with_spec(value, old._spec)
    return provenance.remember(in_place_of(old, given), provenance.of(value))


class _Copier:
    def __init__(self, others: dict[int, Any]) -> None:
        self._copies = others
        # A layer's call knows of its parameters only what is known of the layer.
        doubts = [provenance.of(x).tape_doubt for x in others.values()]
        self._doubt = max(doubts, default=TapeDoubt.NONE)

    def copy(self, x: Any, path: str = "") -> Any:
        if id(x) in self._copies:
            return self._copies[id(x)]
        if isinstance(x, Module):
            self._copies[id(x)] = made = provenance.remember(blank(type(x)), provenance.of(x))
            provenance.doubt_tape(made, self._doubt)
            run.spend()
            parts = {name: trees.tree_map(self.copy, y) for name, y in vars(x).items()}
            heap.new(vars(made)).update(parts)
            return made
        if type(x) is types.MethodType:
            return types.MethodType(x.__func__, self.copy(x.__self__))
        if not isinstance(x, Model):
            return x
        # At run time a function that holds parts of the module computes with the new ones.
        return Model(lambda *args, **kwargs: trees.doubted(call(x, trees.doubted(args), kwargs)))
