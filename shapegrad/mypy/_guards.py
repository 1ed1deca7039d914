"""Whether the code around a mistake keeps it from happening, or expects it."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import Expression
from mypy.server.subexpr import get_subexpressions
from mypy.types import Type, TypeVarId, TypeVarType

from shapegrad._rules import symbols
from shapegrad._rules.errors import TapeError
from shapegrad._rules.symbols import DYN
from shapegrad.mypy import _handlers, _places
from shapegrad.mypy._annotations import is_size_variable
from shapegrad.mypy._bindings import bindings, key_of, keys_of
from shapegrad.mypy._codec import EVERY_NAME, EVERY_NUMBER, Codec, assuming
from shapegrad.mypy._conditions import PROPERTIES, Condition, Facts, tensor_members, tied, together
from shapegrad.mypy._inferred import has_inferred_number
from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._places import Position
from shapegrad.mypy._report import report
from shapegrad.mypy._sizes import Reader
from shapegrad.mypy._statements import assigned, own_expressions

_MAX_CHOICES = 64
_MULTIPLE = 2**8 * 3**2 * 5 * 7  # of each number by which a width is likely to be divided

_turns: list[set[object]] = []


@contextmanager
def one_turn(variables: set[object]) -> Iterator[None]:
    """Marks one turn of a loop. A branch that tests these variables may be for another turn."""
    _turns.append(variables)
    try:
        yield
    finally:
        _turns.pop()


class Guards:
    """The conditions and handlers on the way to one place."""

    def __init__(self, checker: TypeChecker, codec: Codec, position: Position) -> None:
        self._position = position
        self._read, self._bindings = Reader(checker, depth=1), bindings(checker.tree)
        self._tree, self._steps = checker.tree, _places.path(checker.tree, position)

        self.is_never_reached = False
        self._excludes_some = False  # of a union's members, so that not all of them need to fit
        self._divided = frozenset[Hashable]()
        found: list[Facts] = []
        self._tests = list(_places.conditions(self._steps, position))
        for test, holds in self._tests:
            outcomes = [
                Condition(self._read, codec, x).facts(test, holds) for x in self._choices(test)
            ]
            possible = [facts for facts in outcomes if facts is not None]
            found += possible
            if self._is_for_another_turn(test):
                self.is_never_reached = True
            elif len(possible) < len(outcomes) and (
                self._operands & self._keys(test) or self.has_inferred_number
            ):
                self.is_never_reached |= not possible
                self._excludes_some = True
        self.facts = together(found)

    @property
    def names(self) -> frozenset[Hashable]:
        return tied(self.facts) | self._divided

    @functools.cached_property
    def multiples(self) -> Facts:
        """The sizes of the enclosing class, each as a multiple of whatever number divides it.

        The maker of a module chooses its widths, so that `2 * (h // 2)` is `h`. The sizes of an
        input may well be odd, and are not among these.
        """
        classes = (x for x in self._read.checker.scope.stack if isinstance(x, nodes.TypeInfo))
        found: Facts = {}
        for size in (x for cls in classes for x in cls.defn.type_vars):
            if isinstance(size, TypeVarType) and is_size_variable(size):
                part = size.copy_modified(id=TypeVarId(size.id.raw_id, namespace="<part>"))
                found[size] = symbols.multiply(_MULTIPLE, symbols.named(size.name, part))
        return found

    def excuses(self, error: BaseException | None, some_fit: bool = False) -> bool:
        """`some_fit` is true if the error is that of only some members of a union."""
        if self.is_never_reached or (some_fit and (self._excludes_some or self._picks_member())):
            return True
        if some_fit and isinstance(error, TapeError) and self.is_from_loop:
            return True  # a total starts off the tape, and joins it in the first turn
        # A container's error has the class of its layer's.
        raised = error and (error.__cause__ or error)
        return raised is not None and _handlers.is_caught(type(raised), self._tree, self._position)

    def may_pass(self, fails: Callable[[], bool]) -> bool:
        """Whether a check that has failed passes with what the conditions say of the sizes, or
        fails only because of a remainder, or because an inferred number meets a name."""

        def passes(facts: Facts) -> bool:
            with assuming(facts):
                return not fails()

        if self.facts and passes(self.facts):
            return True
        if self.multiples and passes(self.multiples):
            self._divided = frozenset(self.multiples)
            return True
        return self.has_inferred_number and all(
            passes({x: DYN}) for x in (EVERY_NUMBER, EVERY_NAME)
        )

    @functools.cached_property
    def has_inferred_number(self) -> bool:
        return has_inferred_number(self._sources, self._read)

    @property
    def is_from_loop(self) -> bool:
        return any(map(self._read.changes_in_loop, self._sources))

    def _picks_member(self) -> bool:
        """Whether the code sees to it that the right member of a union comes here. It may choose
        by sizes, as for a projection, or test again the flag by which it chose."""
        for part in self._sources:
            tests = [part.cond] if isinstance(part, nodes.ConditionalExpr) else []
            assignments = self._bindings.of(part)
            for binding in assignments if len(assignments) > 1 else ():
                tests += branches(self._tree, binding.target)
            if any(compares_sizes(x, self._read) or self._is_tested_again(x) for x in tests):
                return True
        return False

    def _is_tested_again(self, choice: Expression) -> bool:
        """Whether a later condition on the way here, or one in another function, shares a flag."""
        place = _places.start(choice)
        functions = {_places.enclosing_function(self._tree, x) for x in (place, self._position)}
        tests = (x for x, _ in self._tests if len(functions) > 1 or _places.start(x) > place)
        return any(self._keys(x) & self._keys(choice) for x in tests)

    @functools.cached_property
    def _sources(self) -> list[Expression]:
        """All that goes into the expressions which start at the place."""
        statement = self._steps[-1].statement if self._steps else nodes.PassStmt()
        parts = own_expressions(statement)
        if isinstance(statement, nodes.OperatorAssignmentStmt):
            parts.append(statement.lvalue)
        here = [x for x in parts if _places.start(x) == self._position]
        is_whole = not here or _places.start(statement) == self._position
        return [x for part in (parts if is_whole else here) for x in self._bindings.sources(part)]

    @functools.cached_property
    def _operands(self) -> set[object]:
        return keys_of(self._sources)

    def _keys(self, test: Expression) -> set[object]:
        return keys_of(self._bindings.sources(test))

    def _choices(self, test: Expression) -> list[dict[object, Type]]:
        unions: dict[object, list[Type]] = {}
        for part in self._bindings.sources(test):
            if key_of(part) and (typ := self._read.checker.lookup_type_or_none(part)):
                members = tensor_members(self._read.recorded_type(part))
                if members and members != [typ]:
                    unions.setdefault(key_of(part), members)
        choices = itertools.islice(itertools.product(*unions.values()), _MAX_CHOICES)
        return [dict(zip(unions, choice, strict=True)) for choice in choices]

    def _is_for_another_turn(self, test: Expression) -> bool:
        is_narrowing = getattr(getattr(test, "callee", None), "name", "") == "isinstance"
        keys = keys_of(get_subexpressions(test))
        if is_narrowing:
            return False
        if any(keys & variables for variables in _turns):
            return True
        # mypy brings the first turn's sizes into a branch such as `if index > 0`.
        for loop in (x.statement for x in self._steps if isinstance(x.statement, nodes.ForStmt)):
            if keys & keys_of(target for target, _ in assigned(loop)) and self._is_carried(loop):
                return True
        return False

    def _is_carried(self, loop: nodes.Statement) -> bool:
        """Whether an operand starts before the loop, and one of its branches assigns it."""
        for part in (x for x in self._sources if isinstance(x, nodes.NameExpr)):
            targets = [x.target for x in self._bindings.of(part)]
            inside = [x for x in targets if _places.contains(loop, _places.start(x))]
            is_earlier = getattr(part.node, "is_argument", False) or targets[:1] != inside[:1]
            depth = len(branches(self._tree, loop))
            if is_earlier and any(len(branches(self._tree, x)) > depth for x in inside):
                return True
        return False


def report_unless_guarded(
    checker: TypeChecker, codec: Codec, error: Exception, context: nodes.Context
) -> None:
    is_excused = Guards(checker, codec, _places.start(context)).excuses(error)
    report(checker, error, context, is_excused=is_excused)


def branches(tree: nodes.MypyFile, node: nodes.Context) -> list[Expression]:
    """The conditions of the `if` statements around a node."""
    around = (step.statement for step in _places.path(tree, _places.start(node)))
    return [test for x in around if isinstance(x, nodes.IfStmt) for test in x.expr]


def compares_sizes(test: Expression, read: Reader) -> bool:
    """Whether a condition looks at a tensor's shape, or asks if two sizes are equal or if one
    divides. It may do so through a variable, as `self.projection is None` does."""
    checker = read.checker
    pending, seen = [test], set[object]()
    while pending:
        for part in get_subexpressions(pending.pop()):
            match part:
                case nodes.MemberExpr(name=name) if name in PROPERTIES and not key_of(part):
                    return True
                case nodes.ComparisonExpr(operators=["==" | "!="], operands=sides):
                    if all(_may_be_size(unwrapped(x), read) for x in sides):
                        return True
                case nodes.OpExpr(op="%", left=size) if symbols.names(read.size(size)):
                    return True
            if (key := key_of(part)) and key not in seen:
                seen.add(key)
                for binding in read.bindings.of(part):
                    pending += branches(checker.tree, binding.target)
                    value = binding.value
                    if isinstance(value, nodes.ConditionalExpr):
                        pending.append(value.cond)
                    elif isinstance(value, nodes.ComparisonExpr | nodes.OpExpr | nodes.UnaryExpr):
                        pending.append(value)
    return False


def _may_be_size(expression: Expression, read: Reader) -> bool:
    is_number = isinstance(expression, nodes.IntExpr | nodes.UnaryExpr)
    return not is_number and read.is_int(expression)
