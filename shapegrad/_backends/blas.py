"""The threads of NumPy's BLAS."""

import functools
import os
import threading
from typing import Any


class _OneBlasThread:
    """Holds NumPy's BLAS to the calling thread. Its own threads would go on spinning after the
    call, on the cores that ours need. The last caller to leave restores the user's setting."""

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0
        self._settings: list[tuple[Any, int]] = []

    @functools.cached_property
    def _libraries(self) -> list[Any]:
        from threadpoolctl import ThreadpoolController

        return list(ThreadpoolController().select(user_api="blas").lib_controllers)

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._settings = [(x, n) for x in self._libraries if (n := x.num_threads or 1) > 1]
                for library, _ in self._settings:
                    library.set_num_threads(1)
            self._callers += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._callers -= 1
            for library, count in () if self._callers else self._settings:
                library.set_num_threads(count)


ONE_BLAS_THREAD = _OneBlasThread()
if hasattr(os, "register_at_fork"):  # another thread may have held the lock
    os.register_at_fork(after_in_child=lambda: setattr(ONE_BLAS_THREAD, "_lock", threading.Lock()))
