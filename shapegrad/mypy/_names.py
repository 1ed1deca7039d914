"""Where the plugin's subjects are defined. A test checks that each name still exists."""

TENSOR = "shapegrad._tensor.tensor.Tensor"
SURFACE = "shapegrad._tensor"
ELEMENTWISE = "shapegrad._tensor.elementwise"
DIMS = "shapegrad._tensor.dims"
MARKER = "shapegrad._tensor.annotations.checked_by_plugin"

DTYPES = "shapegrad._rules.dtypes"
DEVICE = "shapegrad._backends.devices.Device"
CPU = "shapegrad._backends.devices.Cpu"
TAPE = "shapegrad._tensor.tapes.Tape"
NONE_TAPE = "shapegrad._tensor.tapes.NoneTape"
OWNED_TAPE = "shapegrad._tensor.tapes.OwnedTape"

COMPILED = "shapegrad._compile.function.Compiled"

NN = "shapegrad.nn"
MODULE = "shapegrad.nn._module.Module"
PARAMETER = "shapegrad.nn._state.Parameter"
BUFFER = "shapegrad.nn._state.Buffer"
CONTAINERS = "shapegrad.nn._containers"
LSTM_STATE = "shapegrad.nn._recurrent.LSTMState"

# The layers of the table of rules, by the file that defines them.
LAYERS = {
    f"{NN}.{file}.{name}": name
    for file, names in {
        "_activations": "PReLU",
        "_attention": "MultiheadAttention",
        "_conv_layers": "Conv1d Conv2d ConvTranspose2d",
        "_embedding": "Embedding",
        "_flatten": "Flatten Unflatten",
        "_linear": "Linear",
        "_norm_layers": "BatchNorm1d BatchNorm2d GroupNorm LayerNorm RMSNorm",
        "_pool_layers": "AvgPool2d GlobalAvgPool2d GlobalMaxPool2d GlobalMinPool2d "
        "MaxPool2d MinPool2d Upscale2d",
        "_recurrent": "GRU LSTM",
        "_transformer": "Transformer TransformerDecoderLayer TransformerEncoderLayer",
    }.items()
    for name in names.split()
}
