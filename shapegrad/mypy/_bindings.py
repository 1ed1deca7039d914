"""Where a module assigns each variable and attribute, and so which of them never change."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mypy import nodes
from mypy.nodes import Expression, MemberExpr, NameExpr, Statement, TypeInfo, Var
from mypy.server.subexpr import get_subexpressions

from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._statements import assigned, inside, walk

_EDITS = {"append", "extend", "insert", "pop", "remove", "reverse", "sort", "clear", "update"}


@dataclass
class Binding:
    target: NameExpr | MemberExpr
    value: Expression | None = None
    statement: Statement | None = None
    is_in_loop: bool = False
    cls: nodes.ClassDef | None = None  # the nearest one around it
    function: nodes.FuncDef | None = None  # the nearest one inside that class

    @property
    def is_annotated(self) -> bool:
        statement = self.statement
        return isinstance(statement, nodes.AssignmentStmt) and statement.unanalyzed_type is not None

    @property
    def owner(self) -> TypeInfo | None:
        """The class whose attribute it sets, in the class's body or through `self`."""
        target = self.target
        is_own = is_self(target.expr) if isinstance(target, MemberExpr) else not self.function
        return self.cls.info if self.cls and is_own else None


class Bindings:
    """Names are resolved at each question, because the daemon makes new variables for old nodes."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.by_name: dict[str, list[Binding]] = defaultdict(list)
        self.edited: list[nodes.RefExpr] = []  # lists and dicts that are changed in place
        self.assigns_items = False  # as in `x[key] = value`
        self.narrowed: list[NameExpr] = []  # by `isinstance` or `cast`
        self.attributes_read: set[str] = set()
        # Whether the module has a way to assign them without naming them.
        self.hides_globals = self.hides_attributes = False
        self._statements = statements
        self._add(statements, False, None, None)
        for statement in statements:
            for expression in get_subexpressions(statement):
                self._note(expression)

    @functools.cached_property
    def mentions(self) -> dict[str, list[tuple[nodes.FuncDef, NameExpr]]]:
        """Each use of a name in a function, with that function and with each one around it."""
        found = defaultdict(list)
        for function in (x for x in walk(self._statements) if isinstance(x, nodes.FuncDef)):
            for name in (x for x in get_subexpressions(function) if isinstance(x, NameExpr)):
                found[name.name].append((function, name))
        return found

    def of(self, expression: Expression) -> list[Binding]:
        """The assignments to a variable, or to an attribute of `self`."""
        expression = unwrapped(expression)
        if isinstance(expression, NameExpr | MemberExpr) and is_variable(expression):
            found = self.by_name.get(expression.name, ())
            return [x for x in found if x.target.node is expression.node]
        if isinstance(expression, MemberExpr) and (info := class_of_self(expression.expr)):
            return self.of_attribute(info, expression.name)
        return []

    def of_attribute(self, info: TypeInfo, name: str) -> list[Binding]:
        """Whatever may assign this attribute of an instance of the class."""

        def may_assign(binding: Binding) -> bool:
            if (owner := binding.owner) is not None:
                return owner in info.mro or info in owner.mro
            return isinstance(binding.target, MemberExpr) and not is_variable(binding.target)

        return list(filter(may_assign, self.by_name.get(name, ())))

    def only(self, expression: Expression) -> Binding | None:
        """The one assignment to a variable or to an attribute of `self`, if it has a value."""
        expression = unwrapped(expression)
        match self.of(expression):
            case [binding] if binding.value and isinstance(expression, nodes.RefExpr):
                if not is_variable(expression):
                    return binding if binding.owner and not self.hides_attributes else None
                assert isinstance(expression.node, Var)
                is_hidden = self.hides_globals and expression.kind == nodes.GDEF
                return None if is_hidden or expression.node.is_argument else binding
        return None

    def is_edited(self, expression: Expression) -> bool:
        return any(key_of(x) == key_of(expression) for x in self.edited)

    def may_be_edited(self, target: NameExpr | MemberExpr) -> bool:
        """Whether a list may change in place. A variable is safe only if it is local and is read
        once, since any other use may pass it on."""
        if isinstance(target, MemberExpr):
            return any(getattr(x, "name", None) == target.name for x in self.edited)
        uses = {x for _, x in self.mentions[target.name] if x.node is target.node} - {target}
        return target.kind != nodes.LDEF or len(uses) > 1

    def sources(self, expression: Expression) -> Iterator[Expression]:
        """Its parts, and those of all that is assigned to a variable among them, and so on."""
        pending, seen = [expression], set[object]()
        while pending:
            for part in get_subexpressions(pending.pop()):
                yield part
                if (key := key_of(part)) is not None and key not in seen:
                    seen.add(key)
                    for binding in self.of(part):
                        if value := binding.value or getattr(binding.statement, "rvalue", None):
                            pending.append(value)

    def _add(
        self,
        statements: Sequence[Statement | None],
        is_in_loop: bool,
        cls: nodes.ClassDef | None,
        function: nodes.FuncDef | None,
    ) -> None:
        for statement in filter(None, statements):
            looped = is_in_loop or isinstance(statement, nodes.ForStmt | nodes.WhileStmt)
            for target, value in assigned(statement):
                if isinstance(target, nodes.IndexExpr) and isinstance(target.base, nodes.RefExpr):
                    self.edited.append(target.base)
                self.assigns_items |= isinstance(target, nodes.IndexExpr)
                is_declaration = isinstance(value, nodes.TempNode)
                if isinstance(target, NameExpr | MemberExpr) and not is_declaration:
                    binding = Binding(target, value, statement, looped, cls, function)
                    self.by_name[target.name].append(binding)
            if isinstance(statement, nodes.ClassDef):
                self._add(inside(statement), looped, statement, None)
            else:
                nearest = statement if isinstance(statement, nodes.FuncDef) else function
                self._add(inside(statement), looped, cls, nearest)

    def _note(self, expression: Expression) -> None:
        match expression:
            case nodes.AssignmentExpr(target=NameExpr() as target):
                self.by_name[target.name].append(Binding(target))
            case nodes.CallExpr(callee=NameExpr(name="isinstance" | "cast")):
                self.narrowed += [x for x in expression.args if isinstance(x, NameExpr)]
            case NameExpr(name="globals" | "exec"):
                self.hides_globals = True
            case nodes.CallExpr(callee=NameExpr(name="setattr"), args=[owner, name, _]):
                if isinstance(name, nodes.StrExpr):
                    self.by_name[name.value].append(Binding(MemberExpr(owner, name.value)))
                else:
                    self.hides_attributes = True
            case MemberExpr(name="__dict__" | "__setattr__"):
                self.hides_attributes = True
            case MemberExpr(name="update", expr=nodes.CallExpr(callee=NameExpr(name="vars"))):
                self.hides_attributes = True
            case MemberExpr(name=name, expr=owner):
                self.attributes_read.add(name)
                if name in _EDITS and isinstance(owner, nodes.RefExpr):
                    self.edited.append(owner)


def bindings(tree: nodes.MypyFile) -> Bindings:
    return _bindings(tuple(tree.defs))


_bindings = functools.lru_cache(maxsize=16)(Bindings)


def is_variable(expression: nodes.RefExpr) -> bool:
    """Whether it is a name, or a variable of another module, and not an object's attribute."""
    is_named = isinstance(expression, NameExpr) or expression.kind is not None
    return is_named and isinstance(expression.node, Var)


def is_self(expression: Expression) -> bool:
    match expression:
        case NameExpr(node=Var() as variable):
            return variable.is_self or variable.is_cls
    return False


def class_of_self(expression: Expression) -> TypeInfo | None:
    if isinstance(expression, NameExpr) and isinstance(expression.node, Var):
        typ = expression.node.type if is_self(expression) else None
        info = getattr(getattr(typ, "upper_bound", typ), "type", None)
        return info if isinstance(info, TypeInfo) else None
    return None


def keys_of(expressions: Iterable[Expression]) -> set[object]:
    return set(filter(None, map(key_of, expressions)))


def key_of(expression: Expression) -> Var | str | None:
    """What is the same in every mention of one variable, or of one attribute of `self`."""
    match expression:
        case nodes.RefExpr(node=Var() as variable) if is_variable(expression):
            return None if is_self(expression) else variable
        case MemberExpr() if is_self(expression.expr):
            return expression.name
    return None
