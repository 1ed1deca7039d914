"""Reports, kept in mypy's cache until a file that they rest on changes."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import shapegrad
from shapegrad._check.files import Files
from shapegrad._follow.findings import Cause, Description, Finding, Report, Site


class Cache:
    def __init__(self, folder: str | None, files: Files) -> None:
        self._folder, self._files = folder and Path(folder, "shapegrad"), files
        own = Path(shapegrad.__file__).parent.rglob("*.py") if folder else ()
        self._library = [shapegrad.__version__, max((x.stat().st_mtime for x in own), default=0)]

    def read(self, key: object) -> Report | None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            library, digests, report = json.loads(self._path(key).read_bytes())
            if library == self._library and digests == self._digests(digests):
                return _report(*report)
        return None

    def write(self, key: object, paths: Iterable[str], report: Report) -> None:
        with contextlib.suppress(OSError):
            path = self._path(key)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps([self._library, self._digests(paths), _plain(report)]))

    def _path(self, key: object) -> Path:
        if not self._folder:
            raise FileNotFoundError
        return (
            self._folder
            / f"{hashlib.sha256(ascii([os.getcwd(), key]).encode()).hexdigest()[:32]}.json"
        )

    def _digests(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: self._files.digest(path) for path in paths}


def _plain(x: Any) -> Any:
    if dataclasses.is_dataclass(x):
        return _plain(list(vars(x).values()))
    if isinstance(x, dict | list | tuple | set):
        return [_plain(item) for item in (x.items() if isinstance(x, dict) else x)]
    return x


def _report(
    findings: Any,
    remarks: Any,
    operations: Any,
    tensors: Any,
    reached: Any,
    raising: Any,
    entered: Any,
    trials: Any,
    failures: Any,
) -> Report:
    return Report(
        [_finding(*x) for x in findings],
        set(_causes(remarks)),
        {Site(*site): set(_causes(causes)) for site, causes in operations},
        {Site(*site): [Description(*x) for x in seen] for site, seen in tensors},
        {tuple(key): time for key, time in reached},
        set(map(tuple, raising)),
        set(map(tuple, entered)),
        {tuple(key): _report(*trial) for key, trial in trials},
        failures,
    )


def _finding(
    site: Any, message: str, code: str, calls: Any, notes: Any, layer: Any, time: int
) -> Finding:
    sites = [Site(*call) for call in calls]
    return Finding(Site(*site), message, code, sites, _causes(notes), layer and Site(*layer), time)


def _causes(causes: Any) -> list[Cause]:
    return [Cause(Site(*site), *texts) for site, *texts in causes]
