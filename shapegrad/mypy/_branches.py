"""Branches that constants decide, as `if USE_SKIP:` does. mypy takes both to be possible."""

import itertools

from mypy import nodes
from mypy.nodes import Expression, NameExpr, TempNode
from mypy.types import CallableType, ProperType, get_proper_type

from shapegrad.mypy._bindings import Binding
from shapegrad.mypy._codec import Codec, is_any
from shapegrad.mypy._conditions import Condition
from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._places import contains, enclosing_function, path, start
from shapegrad.mypy._sizes import Reader


class Branches:
    def __init__(self, read: Reader, codec: Codec) -> None:
        self._read, self._codec, self._tree = (
            Reader(read.checker, depth=1),
            codec,
            read.checker.tree,
        )

    def decided_type(self, operand: Expression) -> ProperType | None:
        """The type of the one value that can reach an operand whose type is a union."""
        operand = unwrapped(operand)
        value = self._last_value(operand) if isinstance(operand, NameExpr) else operand
        while value and isinstance(value := unwrapped(value), nodes.ConditionalExpr):
            holds = self._outcome(value.cond)
            value = None if holds is None else value.if_expr if holds else value.else_expr
        if isinstance(value, TempNode):
            return get_proper_type(value.type)
        typ = self._read.recorded_type(value) if value else None
        return None if typ is None or is_any(typ) else typ

    def _last_value(self, use: NameExpr) -> Expression | None:
        found, here = self._read.bindings.of(use), start(use)
        function = enclosing_function(self._tree, here)
        if any(x.function is not function or x.is_in_loop or not x.statement for x in found):
            return None
        for binding in reversed(found):
            is_later = start(binding.target) > here or contains(binding.statement or use, here)
            has_run = False if is_later else self._has_run(binding, use)
            if has_run is not False:
                return binding.value if has_run and not binding.is_annotated else None
        if function and isinstance(function.type, CallableType):
            pairs = zip(function.arguments, function.type.arg_types, strict=False)
            return next((TempNode(typ) for x, typ in pairs if x.variable is use.node), None)
        return None

    def _has_run(self, binding: Binding, use: NameExpr) -> bool | None:
        """`None` if that depends on the run."""
        shared = [step.block for step in path(self._tree, start(use))]
        verdicts = set[bool | None]()
        for step, inner in itertools.pairwise(path(self._tree, start(binding.target))):
            if inner.block in shared:
                continue
            if not isinstance(branch := step.statement, nodes.IfStmt):
                return None
            holds = self._outcome(branch.expr[0])
            verdicts.add(None if holds is None else holds == (inner.block is branch.body[0]))
        return False if False in verdicts else None if None in verdicts else True

    def _outcome(self, test: Expression) -> bool | None:
        facts = {x: Condition(self._read, self._codec, {}).facts(test, x) for x in (True, False)}
        possible = [outcome for outcome, found in facts.items() if found is not None]
        return possible[0] if len(possible) == 1 else None
