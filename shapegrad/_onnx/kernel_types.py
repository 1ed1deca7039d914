"""The dtypes for which ONNX Runtime has a kernel on the CPU.

ONNX allows more of them, but a model that uses one does not load. So other dtypes are converted
before the operator, and its result is converted back.
"""

from typing import Any

import numpy as np

_BY_DTYPES = {
    "f32": """Acos Asin Atan AveragePool Conv ConvTranspose Elu Erf GRU Gelu
        GridSample HardSigmoid InstanceNormalization LSTM LeakyRelu RNN Resize""",
    "f32 f64": """BatchNormalization Ceil Cos DFT DepthToSpace Exp Floor Gemm LayerNormalization Log
        LogSoftmax MaxPool Relu Round Sigmoid Sin Softmax Sqrt Tanh""",
    "i32 i64 f32 f64": """Abs Add CumSum Div Einsum Equal Greater GreaterOrEqual Less LessOrEqual
        MatMul Max Min Mod Mul Neg Pad Pow ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
        ScatterElements Sub TopK Where""",
    "i32 f32 f64": "ArgMax ArgMin",
    "i64 f32 f64": "Trilu",
    "bool u8 i32 i64 f32 f64": "Expand",
}
_NUMPY_NAMES = {"bool": "?", "u8": "u1", "i32": "i4", "i64": "i8", "f32": "f4", "f64": "f8"}
_SUPPORTED = {
    op: [np.dtype(_NUMPY_NAMES[name]) for name in names.split()]
    for names, ops in _BY_DTYPES.items()
    for op in ops.split()
}


def computed_in(op: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The narrowest dtype that the operator takes and that holds this one, or else the widest."""
    supported = _SUPPORTED.get(op, [dtype])
    if dtype in supported:
        return dtype
    return next((x for x in supported if np.can_cast(dtype, x)), supported[-1])
