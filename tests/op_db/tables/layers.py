import shapegrad as sg
from shapegrad import nn


def _buffer(x):
    return None if x is None else nn.Buffer(x.detach())


def _batch_norm(x, running_mean, running_var, *args, **options):
    return nn.batch_norm(x, _buffer(running_mean), _buffer(running_var), *args, **options)


def _instance_norm(x, running_mean=None, running_var=None, **options):
    return nn.instance_norm(x, _buffer(running_mean), _buffer(running_var), **options)


def _attention(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False):
    return nn.attention(q, k, v, attn_mask, is_causal, dropout_p)


def _pdist(x, p=2):
    return nn.cdist(x, x, p)[~sg.tri(len(x), dtype=sg.bool_)]


def _local_response_norm(x, size, alpha=1e-4, beta=0.75, k=1.0):
    padded = x.square().pad([(0, 0), (size // 2, (size - 1) // 2)] + [(0, 0)] * (x.ndim - 2))
    energy = sum(padded.narrow(1, start, x.shape[1]) for start in range(size))
    return x / (k + energy * (alpha / size)) ** beta


DIRECT = {
    "nn.functional.batch_norm": _batch_norm,
    "nn.functional.instance_norm": _instance_norm,
    "nn.functional.group_norm": nn.group_norm,
    "nn.functional.layer_norm": nn.layer_norm,
    "nn.functional.rms_norm": nn.rms_norm,
    "nn.functional.normalize": nn.normalize,
    "nn.functional.cosine_similarity": nn.cosine_similarity,
    "cdist": lambda a, b, p, compute_mode: nn.cdist(a, b, p),
    "nn.functional.embedding": lambda weight, indices, sparse=False, **options: nn.embedding(
        indices, weight, **options
    ),
    "nn.functional.embedding_bag": lambda weight, indices, sparse=False, **options: (
        nn.embedding_bag(indices, weight, **options)
    ),
    "nn.functional.scaled_dot_product_attention": _attention,
}

COMPOSED = {
    "nn.functional.pdist": _pdist,
    "nn.functional.pairwise_distance": lambda a, b, p=2, eps=1e-6, keepdims=False: (
        a - b + eps
    ).norm(-1, keepdims, ord=p),
    "nn.functional.local_response_norm": _local_response_norm,
}
