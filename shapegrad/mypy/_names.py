"""Where the plugin's subjects are defined. A test checks that each name still exists."""

TENSOR = "shapegrad._tensor.tensor.Tensor"
METHODS = "shapegrad._tensor.methods.Methods"
DERIVATIVES = "shapegrad._tensor.derivatives"
GRADIENTS = "shapegrad._tensor.gradients.Gradients"
OPERATIONS = "shapegrad._ops"
LINALG = "shapegrad.linalg"
FFT = "shapegrad.fft"
DIMS = "shapegrad._types.dims"
MARKER = "shapegrad._types.annotations.checked_by_plugin"

DTYPES = "shapegrad._rules.dtypes"
DEVICE = "shapegrad._backends.devices.Device"
CPU = "shapegrad._backends.devices.Cpu"
TAPE = "shapegrad._types.tapes.Tape"
NONE_TAPE = "shapegrad._types.tapes.NoneTape"
OWNED_TAPE = "shapegrad._types.tapes.OwnedTape"

COMPILED = "shapegrad._compile.function.Compiled"

TRANSFORMS = "shapegrad._transforms"
SIGNATURES = "shapegrad._transforms.signatures"

BATCHES = "shapegrad.data._batches"

NN = "shapegrad.nn"
MODULE = "shapegrad.nn._module.Module"
BUILTIN = "shapegrad.nn._layer.Builtin"
PARAMETER = "shapegrad.nn._state.Parameter"
BUFFER = "shapegrad.nn._state.Buffer"
IDENTITY = "shapegrad.nn._activations.Identity"
CONTAINERS = "shapegrad.nn._containers"
