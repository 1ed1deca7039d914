"""A Griffe extension, which turns each docstring into the Markdown of its entry."""

import re
import textwrap

import griffe


class Entries(griffe.Extension):
    def on_object(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring is None:
            return
        text = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value)
        if obj.is_function:
            text = _signature(obj.name, obj) + text
        elif obj.is_class and "\nArgs:\n" in text:
            text = _signature(obj.name, _constructor(obj)) + text
        if obj.is_class and "\nInputs:\n" in text:
            call = _signature("layer", obj.all_members["__call__"])
            text = text.replace("\nInputs:\n", f"\n{call}Inputs:\n")
        obj.docstring.value = re.sub(r"(?m)^([A-Z]\w+):\n((?:    .*\n?)+)", _section, text)


def _constructor(cls: griffe.Class) -> griffe.Function:
    """A named tuple has only its fields."""
    if found := cls.all_members.get("__init__") or cls.all_members.get("__new__"):
        return found
    kind = griffe.ParameterKind.positional_or_keyword
    fields = (griffe.Parameter(x.name, kind=kind, default=x.value) for x in cls.attributes.values())
    return griffe.Function("__new__", parameters=griffe.Parameters(*fields))


def _signature(name: str, function: griffe.Function) -> str:
    """Without the annotations, which are long and generic. The text gives the shapes."""
    function.returns = None
    for parameter in function.parameters:
        parameter.annotation = None
    text = re.sub(r"\((self|cls)(, /)?(, )?", "(", function.signature(name=name), count=1)
    return f"```python\n{text}\n```\n\n"


def _section(found: re.Match[str]) -> str:
    """`Args:` and its like become an item of a definition list."""
    title, body = found[1], textwrap.dedent(found[2])
    if title not in ("Returns", "Yields"):
        body = re.sub(r"(?m)^([*\w.]+): ", r"- **`\1`** ", body)
    return f"{title}\n:   {textwrap.indent(body, '    ').lstrip()}"
