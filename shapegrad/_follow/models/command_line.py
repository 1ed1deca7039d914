"""`argparse`. A program is followed with its defaults, and an option without one is unknown."""

from typing import Any

from shapegrad._follow import foreign, heap
from shapegrad._follow.calls import Model, call
from shapegrad._follow.foreign import stands_for
from shapegrad._follow.models.records import namespace
from shapegrad._follow.paths import Dead
from shapegrad._follow.state import run
from shapegrad._follow.values import MISSING, OTHERS, is_concrete, sized


class _Parser:
    def __init__(self) -> None:
        self._values: dict[str, Any] = heap.new({})
        self._options: dict[str, tuple[str, dict[str, Any]]] = {}  # by flag

    def add_argument(self, *flags: str, **settings: Any) -> None:
        longest = next((flag for flag in flags if flag.startswith("--")), flags[0])
        name = settings.get("dest") or longest.lstrip("-").replace("-", "_")
        self._options |= dict.fromkeys(flags, (name, settings))
        action = settings.get("action")
        value = settings.get("default", MISSING)
        if value is MISSING and action in ("store_true", "store_false"):
            value = action == "store_false"
        if value is MISSING or value is None or settings.get("required"):
            value = run.unknown(f"{longest} has no default", is_data=True)
        elif isinstance(value, str) and "type" in settings:
            value = call(settings["type"], [value])
        elif type(value) is int:
            value = sized(value, (run.cause(f"{longest} is {value} by default"),))
        if name not in self._values or "default" in settings:
            heap.assign(self._values, name, value)

    def set_defaults(self, **values: Any) -> None:
        if values.pop(OTHERS, None) is not None:
            values = {
                name: run.unknown("these defaults are not known", is_data=True)
                for name in self._values
            } | values
        for name, value in values.items():
            heap.assign(self._values, name, value)

    def parse_args(self, args: Any = None) -> Any:
        values = dict(self._values)
        if args is None:  # a notebook may have set them
            args = foreign.module("sys").memo.get(".argv")
        args = args if isinstance(args, list | tuple) else []
        if not is_concrete(args):
            return run.unknown("these arguments are not known", is_data=True, is_stable=True)
        words = [x for word in args for x in word.split("=", 1)]
        for word, following in zip(words, [*words[1:], None], strict=False):
            if word in self._options:
                name, settings = self._options[word]
                values[name] = _given(settings, following)
        return namespace(**values)


def _given(settings: dict[str, Any], text: str | None) -> Any:
    if settings.get("action") in ("store_true", "store_false"):
        return settings["action"] == "store_true"
    if "action" in settings or "nargs" in settings:
        return run.unknown("this option is not followed", is_data=True)
    return call(settings.get("type", str), [text])


def _stop(*args: Any) -> None:
    raise Dead


@stands_for("argparse.ArgumentParser")
def _argument_parser(*args: Any, **settings: Any) -> Any:
    parser = _Parser()
    itself = Model(lambda *args, **kwargs: made)
    made = namespace(
        add_argument=Model(parser.add_argument),
        set_defaults=Model(parser.set_defaults),
        parse_args=Model(parser.parse_args),
        parse_known_args=Model(
            lambda args=None: (parser.parse_args(args), run.unknown(is_data=True))
        ),
        add_argument_group=itself,
        add_mutually_exclusive_group=itself,
        error=Model(_stop),
    )
    return made
