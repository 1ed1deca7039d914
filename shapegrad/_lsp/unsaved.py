"""The files as mypy is to see them: with the editor's text in place of what is saved."""

import os
import stat
import zlib
from collections.abc import Mapping

from mypy.fscache import FileSystemCache
from mypy.util import hash_digest


class UnsavedFiles(FileSystemCache):
    def __init__(self, texts: Mapping[str, str]) -> None:
        super().__init__()
        self._contents = {path: text.encode(errors="replace") for path, text in texts.items()}

    def stat_or_none(self, path: str) -> os.stat_result | None:
        content = self._contents.get(os.path.abspath(path))
        if content is None:
            return super().stat_or_none(path)
        # mypy trusts its cache while a file's size and time stay, so the time follows the text.
        time = zlib.crc32(content)
        return os.stat_result((stat.S_IFREG, 0, 0, 1, 0, 0, len(content), time, time, time))

    def read(self, path: str) -> bytes:
        content = self._contents.get(os.path.abspath(path))
        return super().read(path) if content is None else content

    def hash_digest(self, path: str) -> str:
        return hash_digest(self.read(path))
