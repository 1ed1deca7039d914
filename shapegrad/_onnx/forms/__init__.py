"""The ONNX form of each operation, one family to a file. `table.py` says how one is written."""

from shapegrad._core.primitive import Call
from shapegrad._onnx.forms import (  # noqa: F401 (each enters its forms in the table)
    complex_numbers,
    elementwise,
    indexing,
    linear_algebra,
    movement,
    norms,
    products,
    recurrent,
    reductions,
    resampling,
    sampling,
    scans,
    windows,
)
from shapegrad._onnx.forms.indexing import count_from_values as count_from_values
from shapegrad._onnx.forms.missing import MISSING
from shapegrad._onnx.forms.table import COMPLEX_FORMS, FORMS, Form, key_of


def _is_complex(call: Call) -> bool:
    return any(x and x.is_complex for x in (*call.inputs, *call.outputs))


def form_of(call: Call) -> Form | None:
    return (COMPLEX_FORMS if _is_complex(call) else FORMS).get(key_of(call.primitive))


def why_missing(call: Call) -> str:
    """The cause and the fix, for an operation that has neither a form nor a decomposition."""
    key = key_of(call.primitive)
    if key in MISSING:
        return MISSING[key]
    if _is_complex(call):
        return "ONNX Runtime has no complex numbers. Compute it from the real and imaginary parts"
    return "compute it outside the exported function, or from other operations"
