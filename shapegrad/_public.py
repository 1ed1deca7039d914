"""The public names of `shapegrad`: all of these, and no others."""

from shapegrad import data as data, distributed as distributed, nn as nn, optim as optim
from shapegrad._autodiff.mode import (
    detect_anomaly as detect_anomaly,
    is_grad_enabled as is_grad_enabled,
    no_grad as no_grad,
)
from shapegrad._backends.cpu import (
    get_num_threads as get_num_threads,
    set_num_threads as set_num_threads,
)
from shapegrad._backends.devices import (
    Cpu as Cpu,
    Cuda as Cuda,
    Device as Device,
    Reference as Reference,
    device as device,
)
from shapegrad._compile.function import compile as compile
from shapegrad._debug.explain import explain as explain
from shapegrad._debug.gradcheck import gradcheck as gradcheck
from shapegrad._debug.profile import profile as profile
from shapegrad._io.checkpoints import (
    load as load,
    load_tensors as load_tensors,
    save as save,
    save_tensors as save_tensors,
)
from shapegrad._ops.random import Rng as Rng, seed as seed
from shapegrad._rules.dtypes import (
    Bool as Bool,
    DType as DType,
    Float as Float,
    Int as Int,
    bf16 as bf16,
    bool_ as bool_,
    f16 as f16,
    f32 as f32,
    f64 as f64,
    i32 as i32,
    i64 as i64,
    u8 as u8,
)
from shapegrad._rules.errors import (
    AnomalyError as AnomalyError,
    CheckpointError as CheckpointError,
    CompileError as CompileError,
    DeviceError as DeviceError,
    DistributedError as DistributedError,
    DTypeError as DTypeError,
    GradcheckError as GradcheckError,
    ShapeError as ShapeError,
    ShapegradError as ShapegradError,
    TapeError as TapeError,
)
from shapegrad._tensor.create import (
    arange as arange,
    eye as eye,
    from_dlpack as from_dlpack,
    full as full,
    full_like as full_like,
    linspace as linspace,
    ones as ones,
    ones_like as ones_like,
    rand as rand,
    rand_like as rand_like,
    randint as randint,
    randn as randn,
    randn_like as randn_like,
    tensor as tensor,
    tri as tri,
    zeros as zeros,
    zeros_like as zeros_like,
)
from shapegrad._tensor.custom_op import custom_op as custom_op
from shapegrad._tensor.derivatives import (
    grad as grad,
    gradient as gradient,
    value_and_grad as value_and_grad,
)
from shapegrad._tensor.dims import (
    Add as Add,
    Div as Div,
    Dyn as Dyn,
    Mul as Mul,
    Rank0 as Rank0,
    Rank1 as Rank1,
    Rank2 as Rank2,
    Rank3 as Rank3,
    Rank4 as Rank4,
    Rank5 as Rank5,
    Rank6 as Rank6,
    Sub as Sub,
)
from shapegrad._tensor.elementwise import (
    abs as abs,
    affine as affine,
    ceil as ceil,
    cos as cos,
    erf as erf,
    exp as exp,
    exp2 as exp2,
    expm1 as expm1,
    floor as floor,
    gelu as gelu,
    leaky_relu as leaky_relu,
    log as log,
    log1p as log1p,
    log2 as log2,
    nan_to_num as nan_to_num,
    reciprocal as reciprocal,
    relu as relu,
    round as round,
    rsqrt as rsqrt,
    sigmoid as sigmoid,
    sign as sign,
    silu as silu,
    sin as sin,
    softplus as softplus,
    sqrt as sqrt,
    square as square,
    tanh as tanh,
    trunc as trunc,
)
from shapegrad._tensor.gradients import Gradients as Gradients
from shapegrad._tensor.indexing import (
    gather as gather,
    index_add as index_add,
    index_select as index_select,
    multinomial as multinomial,
    narrow as narrow,
    one_hot as one_hot,
    scatter_add as scatter_add,
)
from shapegrad._tensor.movement import (
    astype as astype,
    broadcast_to as broadcast_to,
    concat as concat,
    contiguous as contiguous,
    copy as copy,
    flatten as flatten,
    flip as flip,
    pad as pad,
    permute as permute,
    repeat as repeat,
    reshape as reshape,
    roll as roll,
    split as split,
    squeeze as squeeze,
    stack as stack,
    tile as tile,
    to as to,
    transpose as transpose,
    tril as tril,
    triu as triu,
    unsqueeze as unsqueeze,
)
from shapegrad._tensor.products import einsum as einsum, matmul as matmul, outer as outer
from shapegrad._tensor.reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    cumsum as cumsum,
    log_softmax as log_softmax,
    logsumexp as logsumexp,
    max as max,
    mean as mean,
    min as min,
    norm as norm,
    prod as prod,
    softmax as softmax,
    sort as sort,
    std as std,
    sum as sum,
    topk as topk,
    var as var,
)
from shapegrad._tensor.selection import (
    allclose as allclose,
    clip as clip,
    eq as eq,
    isclose as isclose,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    masked_fill as masked_fill,
    maximum as maximum,
    minimum as minimum,
    ne as ne,
    prelu as prelu,
    where as where,
)
from shapegrad._tensor.tapes import NoneTape as NoneTape, OwnedTape as OwnedTape, Tape as Tape
from shapegrad._tensor.tensor import AnyTensor as AnyTensor, Tensor as Tensor
from shapegrad.nn._checkpoint import checkpoint as checkpoint
