"""Variables, and the modules that hold the outermost of them."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shapegrad._follow import foreign, heap
from shapegrad._follow.state import run
from shapegrad._follow.values import MISSING, Unknown


@dataclass(eq=False)
class Source:
    """One of the project's own modules. As a value, it is what importing that module gives."""

    name: str
    path: str
    tree: ast.Module
    # Imports a module by its name and level, as seen from this one.
    load: Callable[[Source, str, int], Any]
    is_package: bool = False
    names: dict[str, Any] = field(default_factory=dict)
    starred: list[Unknown] = field(default_factory=list)  # foreign modules, after `import *`


@dataclass(eq=False)
class Scope:
    source: Source
    names: dict[str, Any]
    parent: Scope | None = None
    owners: dict[str, Scope] = field(default_factory=dict)  # by `global` and `nonlocal`
    is_class: bool = False
    is_comprehension: bool = False
    made_class: type | None = None  # of a class body, once it has run
    receiver: Any = MISSING  # the first argument of a function, for `super()`
    on_yield: Callable[[Any], object] | None = None

    def inner(self, **facts: Any) -> Scope:
        return Scope(self.source, heap.new({}), self, **facts)

    def read(self, name: str) -> Any:
        scope: Scope | None = self.owners.get(name, self)
        while scope is not None:
            if name in scope.names and (scope is self or self._sees(scope)):
                return scope.names[name]
            scope = scope.parent
        for module in self.source.starred:
            if (found := foreign.known(f"{module.name}.{name}")) is not MISSING:
                return found
        if self.source.starred and not foreign.is_builtin(name):
            return run.unknown(f"{name} is not known")
        return foreign.builtin(name)

    def _sees(self, outer: Scope) -> bool:
        return not outer.is_class or (self.is_comprehension and outer is self.parent)

    def write(self, name: str, value: Any) -> None:
        heap.assign(self.owners.get(name, self).names, name, value)

    def delete(self, name: str) -> None:
        heap.put(heap.Kind.NAME, self.owners.get(name, self).names, name, MISSING)

    def outwards(self) -> list[Scope]:
        return [self, *(self.parent.outwards() if self.parent else ())]
