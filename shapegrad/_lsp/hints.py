"""Where shapes are shown beside the code, and in which words."""

import ast
from collections.abc import Iterator, Mapping, Sequence

from shapegrad._check.listing import targets
from shapegrad._follow.findings import Description, Site

_MAX_IN_A_HINT = 2


def hints(
    path: str, tree: ast.Module, tensors: Mapping[Site, Sequence[Description]]
) -> Iterator[tuple[Site, str]]:
    """After each target and parameter, and after each result that is given no name."""
    nodes = list(ast.walk(tree))
    annotated: dict[ast.AST, ast.expr] = {
        x.target if isinstance(x, ast.AnnAssign) else x: x.annotation
        for x in nodes
        if isinstance(x, ast.AnnAssign | ast.arg) and x.annotation
    }
    named = [*targets(tree), *(x for x in nodes if isinstance(x, ast.arg))]
    values = [x.value for x in nodes if isinstance(x, ast.Return | ast.Expr) and x.value]
    results = {y: None for x in values for y in (x.elts if isinstance(x, ast.Tuple) else [x])}
    for node in (*named, *results):
        annotation = annotated.get(node)
        label = _label(tensors.get(Site.of(path, node), ()))
        if label and not isinstance(annotation, ast.Subscript):  # which has the shape already
            prefix = " " if annotation else " → " if node in results else ": "
            yield Site.of(path, annotation or node), prefix + label


def _label(options: Sequence[Description]) -> str:
    """The shape, and the dtype unless that is the usual one."""
    known = [x for x in options if x.shape != "(...)"]
    labels = [x.shape if x.dtype in ("f32", "?") else f"{x.shape} {x.dtype}" for x in known]
    labels = list(dict.fromkeys(labels))
    is_cut = len(labels) > _MAX_IN_A_HINT or (known and len(known) < len(options))
    return " | ".join(labels[:_MAX_IN_A_HINT] + ["…"] * bool(is_cut))


def hover(options: Sequence[Description]) -> str:
    return "\n".join(f"Tensor[{', '.join(x)}]" for x in options)
