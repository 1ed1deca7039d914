import os
from collections.abc import Mapping, Sequence
from typing import Any

class InferenceSession:
    def __init__(self, path_or_bytes: str | bytes | os.PathLike[str]) -> None: ...
    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[Any]: ...
