"""What to write for the PyTorch names that do not exist here. Only error messages read this."""

_ASTYPES = {"float": "f32", "double": "f64", "half": "f16", "long": "i64", "int": "i32"}
_NO_GRAD_FIELD = "gradients do not accumulate: grads = loss.backward(wrt=model) makes new ones"
_MOVING = "make it with device= or dtype=, and call model.load_state_dict(state)"

# For each owner, the advice for some names. A test checks that each name in the advice exists.
_ADVICE = {
    "tensor": {
        **{name: f"write x.astype(sg.{dtype})" for name, dtype in _ASTYPES.items()},
        "bool": "write x.astype(sg.bool_)",
        "type type_as": "write x.astype(dtype)",
        "view view_as reshape_as unflatten": "write x.reshape(shape), with the shape as a tuple",
        "expand expand_as": "write x.broadcast_to(shape)",
        "chunk": "write x.split(n, axis)",
        "unbind": "write x.unstack(axis)",
        "clamp clamp_min clamp_max": "write x.clip(min, max)",
        "clone": "write x.copy()",
        "dim": "write x.ndim",
        "numel": "write x.size",
        "t mT": "write x.transpose(-2, -1)",
        "mm bmm": "write x @ y",
        "pow": "write x ** y",
        "repeat_interleave": "write x.repeat(n, axis=axis)",
        "cpu cuda": "write x.to(sg.Cpu()) or x.to(sg.Cuda())",
        "values indices": "x.max(axis) gives the values alone, and x.argmax(axis) the indices",
        "requires_grad_": "write x.trace()",
        "grad": "write grads[x], where grads = loss.backward()",
        "data": "read x.detach(), and write a parameter with parameter.assign(value)",
        "copy_ fill_ zero_ add_ sub_ mul_": "only a parameter changes: parameter.assign(value)",
        "masked_fill_": "write x = x.masked_fill(mask, value)",
        "scatter scatter_ index_put": "write x = x.at[key].set(value)",
    },
    "module": {
        "forward": "call the module itself, which defines __call__",
        "register_buffer": "assign nn.Buffer(value) to an attribute",
        "register_parameter add_module": "assign it to an attribute",
        "to cpu cuda float double half": _MOVING,
        "zero_grad": _NO_GRAD_FIELD,
        "requires_grad_": "write model.freeze() or model.unfreeze()",
        "children named_children": "model.named_modules() lists the modules at every depth",
    },
    "optimizer": {
        "zero_grad": _NO_GRAD_FIELD,
        "param_groups": "read opt.lr, and give each optim.Group its own settings",
        "state_dict load_state_dict": "write sg.save(path, model, opt) and sg.load to read it",
    },
    "shapegrad": {
        "cat": "write sg.concat",
        "chunk": "write sg.split",
        "unbind": "write sg.unstack",
        "clamp": "write sg.clip",
        "mm bmm": "write sg.matmul",
        "from_numpy as_tensor": "write sg.tensor",
        "manual_seed": "write sg.seed",
        "Generator": "write sg.Rng",
        "inference_mode": "write sg.no_grad",
        "float float32": "write sg.f32",
        "double float64": "write sg.f64",
        "long int64": "write sg.i64",
        "bool": "write sg.bool_",
    },
    "shapegrad.nn": {
        "ModuleList ParameterList": "use a list",
        "ModuleDict ParameterDict": "use a dict",
        "functional": "its functions are in nn itself, as nn.conv2d is, or in sg, as sg.relu is",
        "CrossEntropyLoss": "call nn.cross_entropy",
        "NLLLoss": "call nn.nll_loss",
        "MSELoss": "call nn.mse_loss",
        "L1Loss": "call nn.l1_loss",
        "BCEWithLogitsLoss binary_cross_entropy_with_logits": "call nn.bce_with_logits",
        "scaled_dot_product_attention": "write nn.attention",
        "utils": "to clip gradients, write grads.clip_norm(limit)",
    },
    "shapegrad.optim": {"lr_scheduler": "pass a schedule, as in lr=optim.cosine(...)"},
}
ADVICE = {
    (owner, name): advice
    for owner, entries in _ADVICE.items()
    for names, advice in entries.items()
    for name in names.split()
}

# For a keyword, those that may take its place. The function at hand decides which.
KEYWORDS = {
    "dim": ("axis",),
    "dims": ("axes", "axis", "reps"),
    "start_dim": ("start_axis",),
    "end_dim": ("end_axis",),
    "keepdim": ("keepdims",),
    "size": ("shape",),
    "generator": ("rng",),
    "unbiased": ("ddof",),
    "correction": ("ddof",),
    "diagonal": ("k",),
    "p": ("ord",),
    "attn_mask": ("mask",),
    "is_causal": ("causal",),
}


def advised(message: str, owner: str, name: str) -> str:
    """The message about a missing name, followed by what to write if that is known."""
    return f"{message}: {ADVICE[owner, name]}" if (owner, name) in ADVICE else message


def missing_from(package: str, name: str) -> str:
    return advised(f"module {package!r} has no attribute {name!r}", package, name)
