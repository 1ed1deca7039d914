"""Programs without their annotations, and programs with one small change."""

import ast
import re

_SIZE_CLASSES = {"Add": ast.Add, "Sub": ast.Sub, "Mul": ast.Mult, "Div": ast.FloorDiv}
_DROPPED = ("transpose", "permute", "trace", "retaped")
_MAKERS = ("reshape", "zeros", "ones", "randn", "rand", "full", "split", "broadcast_to")


class _Stripper(ast.NodeTransformer):
    def __init__(self):
        self.named_sizes, self.in_class = set(), False

    def visit_Assign(self, node):
        maker = getattr(getattr(node.value, "func", None), "id", "")
        if maker == "NewType":
            self.named_sizes.add(node.targets[0].id)
        is_type = ast.unparse(node.value).startswith(("Tensor[", "NewType(", "TypeVar"))
        return None if is_type else self.generic_visit(node)

    def visit_AnnAssign(self, node):
        if self.in_class:  # a field of a dataclass needs some annotation
            node.annotation = ast.Name("Any")
            return self.generic_visit(node)
        if node.value is None or ast.unparse(node.annotation) == "TypeAlias":
            return None
        return ast.Assign([node.target], self.visit(node.value), lineno=0)

    def visit_ClassDef(self, node):
        node.bases = [x.value if isinstance(x, ast.Subscript) else x for x in node.bases]
        node.bases = [x for x in node.bases if ast.unparse(x) != "Generic"]
        self.in_class = True
        self.generic_visit(node)
        self.in_class = False
        return node

    def visit_FunctionDef(self, node):
        outer, self.in_class, node.returns = self.in_class, False, None
        self.generic_visit(node)
        self.in_class = outer
        return node

    def visit_arg(self, node):
        return ast.arg(node.arg)

    def visit_Call(self, node):
        name = getattr(node.func, "id", "")
        self.generic_visit(node)
        if name in _SIZE_CLASSES:
            return ast.BinOp(node.args[0], _SIZE_CLASSES[name](), node.args[1])
        return node.args[0] if name in self.named_sizes or name == "assert_type" else node


def stripped(source):
    """The same program with no annotations, and with plain ints for sizes."""
    return "from typing import Any\n" + ast.unparse(_Stripper().visit(ast.parse(source))) + "\n"


def _is_about_values(node):
    """Its ints are no sizes, as in `1 - epsilon`."""
    if isinstance(node, ast.BinOp | ast.Compare):
        return not any(isinstance(x, ast.Call | ast.Subscript) for x in ast.walk(node)) and (
            isinstance(node, ast.Compare)
            or bool(re.search(r"\d\.\d|[^/]/[^/]|eps", ast.unparse(node)))
        )
    return False


def _code(node):
    """Each node that runs and is no report or test, with the call that it is an argument of."""
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if not isinstance(child, ast.AST) or field in ("annotation", "returns", "bases"):
                continue
            text = ast.unparse(child) if isinstance(child, ast.stmt) else ""
            if isinstance(child, ast.JoinedStr | ast.Assert) or ": TypeAlias = " in text[:40]:
                continue
            if _is_about_values(child):
                continue
            if not text.startswith(("print(", "assert_type(", "sg.seed(")):
                yield child
                yield from _code(child)


def _changes(node):
    """Each node to replace, and its replacement."""
    if isinstance(node, ast.Constant) and type(node.value) is int:
        yield node, ast.Constant(node.value + 1)
        if node.value:
            yield node, ast.Constant(node.value - 1 if node.value < 4 else node.value * 2)
    elif isinstance(node, ast.Attribute) and node.attr == "T":
        yield node, node.value
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        name, owner = node.func.attr, ast.unparse(node.func.value)
        if name in _DROPPED and owner not in ("sg", "np"):
            yield node, node.func.value
        is_layer = (
            owner == "nn"
            and name[0].isupper()
            and name not in ("Sequential", "Parameter", "Buffer", "Dropout", "Residual")
        )
        shape = node.args[0] if name in _MAKERS and node.args else None
        for size in node.args[:2] if is_layer else getattr(shape, "elts", ()):
            if isinstance(size, ast.Name | ast.Attribute | ast.BinOp):
                yield size, ast.BinOp(size, ast.Add(), ast.Constant(1))


def mutants(source):
    """Each has one size or axis changed, or has lost a `transpose`, `trace` or `retaped`."""
    lines = source.encode().splitlines(keepends=True)

    def offset(line, column):
        return sum(map(len, lines[: line - 1])) + column

    for node in _code(ast.parse(source)):
        for old, new in _changes(node):
            start, end = (
                offset(old.lineno, old.col_offset),
                offset(old.end_lineno, old.end_col_offset),
            )
            text = f"({ast.unparse(new)})".encode()
            changed = (source.encode()[:start] + text + source.encode()[end:]).decode()
            yield f"{old.lineno}: {ast.unparse(old)[-40:]} -> {ast.unparse(new)[-40:]}", changed
