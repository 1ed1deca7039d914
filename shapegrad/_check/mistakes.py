"""One error for each mistake, whether mypy found it, the follower did, or both."""

import re
from collections.abc import Sequence

from shapegrad._check.ignores import MISUSES, Ignores
from shapegrad._check.messages import Message, Writer, insert
from shapegrad._follow.findings import AFTER_MISTAKE, RAISES, Cause, Finding, Report, Site

_FIX = "state them with realize() or tensor(data, shape)"
_FIX_OF_RAISING = "run this line to see the error, and correct it"


def add_mistakes(
    messages: list[Message], reports: Sequence[Report], ignores: Ignores, writer: Writer
) -> None:
    mypys = [x for x in messages if x.is_error]
    found = [(report, x) for report in reports for x in report.findings if not ignores.hides(x)]
    twins = [_twin(finding, mypys) for _, finding in found]
    unexplained = [x for x in mypys if x.is_about_tensors and not any(x is twin for twin in twins)]
    seen: set[object] = set()
    for (report, finding), twin in zip(found, twins, strict=True):
        is_new = seen.isdisjoint(_identities(finding))
        seen.update(_identities(finding))
        if not is_new:
            continue
        if twin is None and finding.code == "shape":
            twin = next((x for x in unexplained if _comes_before(x, finding, report)), None)
            unexplained = [x for x in unexplained if x is not twin]
        if twin is None:
            insert(messages, writer.error(finding))
        else:
            twin.is_confirmed = True
            if _has_advice(finding, twin):
                twin.lines += writer.lines(finding.site, "note", finding.message)
            twin.lines += [x for x in writer.notes(finding, twin) if x not in twin.lines]


def add_remarks(
    messages: list[Message], reports: Sequence[Report], ignores: Ignores, writer: Writer
) -> None:
    for site, text, _ in sorted({x for report in reports for x in report.remarks}):
        if not ignores.hides(Finding(site, text)):
            insert(messages, Message(site.path, site.line, False, writer.lines(site, "note", text)))


def _twin(finding: Finding, errors: Sequence[Message]) -> Message | None:
    """mypy's error for the same mistake: on its line, or on that of a call that led there."""
    sites = [*finding.calls, *filter(None, [finding.layer])] if finding.code == "shape" else []
    twins = [x for x in errors if _covers(finding.site, x) and x.may_be_about_tensors]
    twins += [x for site in sites for x in errors if _covers(site, x) and x.is_about_tensors]
    if misnamed := re.search(r"(\w+): a module defines __call__", finding.message):
        twins += [x for x in errors if f"{misnamed[1]}: a module must define" in x.lines[0]]
    return twins[0] if twins else None


def _has_advice(finding: Finding, error: Message) -> bool:
    """Whether it says what to write, which mypy's error does not."""
    _, colon, advice = finding.message.rpartition(": ")
    is_misuse = finding.code in MISUSES or not error.is_about_tensors
    is_on_the_line = finding.site[:2] == (error.path, error.line)  # or else its notes have it
    return is_misuse and is_on_the_line and bool(colon) and advice not in " ".join(error.lines)


def _covers(site: Site, error: Message) -> bool:
    return error.path == site.path and site.line <= error.line <= site.end_line


def _comes_before(error: Message, finding: Finding, report: Report) -> bool:
    """A wrong type does not stop a program, which fails further on."""
    return any(
        time <= finding.time and path == error.path and first <= error.line <= last
        for (path, first, last), time in report.reached.items()
    )


def _identities(finding: Finding) -> list[object]:
    """Two findings that share one of these are one mistake, met twice."""
    gist = re.sub(r"\([^()]*\)", "", finding.message)
    place = finding.site[:2]
    return [(place, *finding.calls), (place, gist), (finding.layer or place, gist)]


def operations(reports: Sequence[Report]) -> dict[Site, set[Cause]]:
    merged: dict[Site, set[Cause]] = {}
    for report in reports:
        for site, causes in report.operations.items():
            merged.setdefault(site, set()).update(causes)
    return merged


def losses(found: dict[Site, set[Cause]]) -> list[Finding]:
    """An error for each line at which shapes were lost."""
    users: dict[tuple[str, int], tuple[Cause, set[Site]]] = {}
    for site, causes in sorted(found.items()):
        for cause in sorted(causes - {AFTER_MISTAKE}):
            users.setdefault((cause.site.path, cause.site.line), (cause, set()))[1].add(site)
    return [
        Finding(
            cause.site,
            _advice(cause),
            notes=[Cause(min(sites), f"{len(sites)} not checked for that, such as this operation")],
        )
        for cause, sites in users.values()
    ]


def _advice(cause: Cause) -> str:
    if cause.fix:
        return f"{cause.text}: {cause.fix}"
    fix = _FIX_OF_RAISING if cause.text.startswith(RAISES) else _FIX
    return f"shapes are lost here, since {cause.text}: {fix}"
