# nanobind's functions are callable objects, which is how stubtest wants them declared.
from collections.abc import Callable
from typing import Any

kernels: Callable[[], dict[str, Callable[..., Any]]]
chainable: Callable[[], dict[str, int]]
Program: Any
release_free_pages: Callable[[], None]
buffer_count: Callable[[], int]
supported_isas: Callable[[], list[str]]
active_isa: Callable[[], str]
use_isa: Callable[[str], None]
thread_count: Callable[[], int]
set_thread_count: Callable[[int], None]
