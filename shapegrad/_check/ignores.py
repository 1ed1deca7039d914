"""The ways in which a user turns an error off, which are mypy's own."""

import re

from mypy.config_parser import parse_mypy_comments
from mypy.options import Options
from mypy.util import get_mypy_comments

from shapegrad._check.files import Files
from shapegrad._follow.findings import Finding, Site

_IGNORE = re.compile(r"#\s*type:\s*ignore\b\s*(?:\[(.*?)\])?")
# The follower's codes for a misuse of the library, each with the codes that mypy may give to it.
MISUSES = {
    "attr-defined": {"attr-defined", "union-attr"},
    "call-arg": {"call-arg", "call-overload", "arg-type", "misc"},
    "index": {"index"},
    "operator": {"operator"},
}


class Ignores:
    def __init__(self, options: Options, files: Files, modules: dict[str, str]) -> None:
        """`modules` has the name of the module at each path."""
        self._options, self._files, self._modules = options, files, modules
        self.used: set[tuple[str, int]] = set()  # the comments that have turned one off

    def hides(self, finding: Finding) -> bool:
        """A comment on a call also covers what goes wrong inside it."""
        if self._is_off(finding.site.path, finding.code):
            return True
        comments = [
            x for site in (finding.site, *finding.calls) for x in self._comments(site, finding.code)
        ]
        self.used.update(comments[:1])
        return bool(comments)

    def _comments(self, site: Site, code: str) -> list[tuple[str, int]]:
        lines = self._files.lines(site.path)[site.line - 1 : site.end_line]
        found = [(number, _IGNORE.search(line)) for number, line in enumerate(lines, site.line)]
        codes = MISUSES.get(code, {code})
        return [
            (site.path, n)
            for n, x in found
            if x and (not x[1] or codes.intersection(re.split(r"[,\s]+", x[1])))
        ]

    def _is_off(self, path: str, code: str) -> bool:
        options = self._options.clone_for_module(self._modules.get(path, "__main__"))
        text = self._files.text(path) or ""
        inline, _ = parse_mypy_comments(get_mypy_comments(text), options)
        options = options.apply_changes(inline)
        is_all_off = re.match(r"(\s*#.*\n|\n)*#\s*type:\s*ignore\s*\n", text[:2000])
        is_disabled = code in {x.code for x in options.disabled_error_codes}
        return bool(options.ignore_errors or is_all_off or is_disabled)
