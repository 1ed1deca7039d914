# nanobind's functions are callable objects, which is how stubtest wants them declared.
from collections.abc import Callable
from typing import Any

def bind(primitive: Any, /, *inputs: object, **params: object) -> Any: ...
def new_tensor(data: Any, spec: Any, status: Any, /) -> Any: ...

configure_bind: Callable[[dict[str, Any]], None]
kernels: Callable[[], dict[str, Callable[..., Any]]]
fusible: Callable[[], dict[str, int]]
changed_rows: Callable[[tuple[Any, ...]], list[int]]
Program: Any
empty_like: Callable[[Any], Any]
release_free_pages: Callable[[], None]
make_room_for_numpy: Callable[[], None]
buffer_count: Callable[[], int]
supported_isas: Callable[[], list[str]]
active_isa: Callable[[], str]
use_isa: Callable[[str], None]
has_bf16: Callable[[], bool]
emulate_bf16: Callable[[bool], None]
start_timing_tasks: Callable[[], None]
stop_timing_tasks: Callable[[], list[list[float]]]
thread_count: Callable[[], int]
set_thread_count: Callable[[int], None]
