"""The operations that have no ONNX form, each with the cause and the fix.

One of these is exported all the same where it does not depend on the inputs: the model then holds
its result.
"""

_BY_REASON = {
    "eigh svd qr pinv": (
        "ONNX has no operator for this factorisation. Compute it outside the exported function, "
        "and pass its result in"
    ),
    "dropout": (
        "it drops at random, as a model does in training mode. Call eval() on the model before "
        "exporting it, or pass training=False"
    ),
    "beta gamma poisson truncated_normal": (
        "ONNX cannot draw from this distribution. Draw outside the exported function, and pass the "
        "result in"
    ),
}
MISSING = {key: reason for keys, reason in _BY_REASON.items() for key in keys.split()}
