"""Errors with their notes, as lines of output: mypy's own, and ours in the same form."""

import json
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mypy.error_formatter import OUTPUT_CHOICES
from mypy.errors import Errors
from mypy.options import Options

from shapegrad._check.files import Files
from shapegrad._check.programs import shown
from shapegrad._follow.findings import Cause, Finding, Site

_START = re.compile(r"(?P<file>.+?):(?P<line>\d+)(:\d+)*: (?P<severity>error|note): ")
_MAX_CALLS = 6


@dataclass
class Message:
    """An error and the lines that follow it, or a note that follows no error."""

    path: str
    line: int
    is_error: bool
    lines: list[str]
    is_confirmed: bool = False  # the follower has found the same mistake

    @property
    def is_about_tensors(self) -> bool:
        words = r'\[shape\]|"shape"|Tensor\[|Parameter\[|Buffer\[|Layer\[|Literal\[\d|"Literal'
        return self.is_error and bool(re.search(words, self.lines[0]))

    @property
    def may_be_about_tensors(self) -> bool:
        """It is no complaint about style, imports or comments."""
        others = "no-untyped|no-any|import-|unused-ignore|type-arg|name-defined|var-annotated"
        return self.is_error and not re.search(others, self.lines[0])


def grouped(lines: Sequence[str], options: Options) -> list[Message]:
    messages: list[Message] = []
    for line in lines:
        found = json.loads(line) if options.output and line[:1] == "{" else _START.match(line)
        path, number = (shown(found["file"]), int(found["line"])) if found else ("", 0)
        is_error = bool(found and found["severity"] == "error")
        is_own = "Revealed type" in line or (messages and path not in ("", messages[-1].path))
        is_own = is_own or (messages and number not in (0, messages[-1].line))
        if messages and not is_error and not is_own:
            messages[-1].lines.append(line)
        else:
            messages.append(Message(path, number, is_error, [line]))
    return messages


def respell(messages: list[Message], paths: Collection[str]) -> None:
    """From its cache, mypy may name a file by the path that it had in an earlier run."""
    for message in messages if paths else ():
        if message.path and message.path not in paths:
            name = os.path.basename(message.path)
            match [path for path in paths if os.path.basename(path) == name]:
                case [path]:
                    message.lines = [x.replace(message.path, path, 1) for x in message.lines]
                    message.path = path


def insert(messages: list[Message], new: Message) -> None:
    """Among those of its file, in the order of lines."""
    places = [at for at, x in enumerate(messages) if x.path == new.path]
    later = [at for at in places if messages[at].line > new.line]
    messages.insert(later[0] if later else places[-1] + 1 if places else len(messages), new)


class Writer:
    def __init__(self, options: Options, files: Files) -> None:
        self._options = options
        self._errors = Errors(
            options, read_source=files.lines, hide_error_codes=options.hide_error_codes
        )

    def error(self, finding: Finding) -> Message:
        first = self.lines(finding.site, "error", finding.message, finding.code)
        return Message(
            finding.site.path, finding.site.line, True, first + self.notes(finding, finding.site)
        )

    def notes(self, finding: Finding, error: Site | Message) -> list[str]:
        """Those that lead away from the line of the error."""
        calls = list(dict.fromkeys(finding.calls))
        calls[_MAX_CALLS - 1 : -1] = []
        notes = [*finding.notes, *(Cause(site, "called from here") for site in calls)]
        if (finding.site.path, finding.site.line) != (error.path, error.line):
            notes.insert(0, Cause(finding.site, finding.message))
        away = {
            (x.site.path, x.site.line, x.text): x
            for x in notes
            if x.site[:2] != (error.path, error.line)
        }
        return [line for x in away.values() for line in self.lines(x.site, "note", x.text)]

    def lines(self, site: Site, severity: str, text: str, code: str | None = None) -> list[str]:
        path = os.path.abspath(site.path) if self._options.show_absolute_path else site.path
        formatter = OUTPUT_CHOICES.get(self._options.output or "")
        return self._errors.format_messages(
            site.path, [(path, *site[1:], severity, text, code)], formatter
        )
