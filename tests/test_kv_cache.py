"""Decoding with a cache gives what attending to the whole sequence does."""

import copy
import itertools
import tracemalloc

import numpy as np
import pytest
from harness import close, evaluate

import shapegrad as sg
from shapegrad import nn


def by_numpy(q, k, v, visible):
    q, k, v = (x.numpy().astype(float) for x in (q, k, v))
    k, v = (x.repeat(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = np.where(visible, q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5, -1e30)
    weights = np.exp(scores - scores.max(-1, keepdims=True)) * visible
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-30)


def operands(length, device=None, width=20):
    return [sg.randn((2, heads, length, width), device=device) for heads in (6, 2, 2)]


def pieces(*counts):
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(counts, initial=0))]


@pytest.mark.parametrize(
    ("queries", "keys"), [(1, 1), (1, 133), (4, 70), (5, 70), (110, 200), (90, 30)]
)
def test_grouped_attention_to_the_end(queries, keys, isa):
    (q, _, _), (_, k, v) = operands(queries), operands(keys)

    def f(*x):
        return nn.attention(*x, causal="end", grouped=True)

    found = evaluate(f, [q, k, v])
    np.testing.assert_allclose(
        found[0], by_numpy(q, k, v, np.tri(queries, keys, keys - queries)), atol=1e-5
    )
    expected = evaluate(f, [x.to(sg.Reference()) for x in (q, k, v)])
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, sg.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("masked", ["no", "so far", "whole", "float"])
@pytest.mark.parametrize("causal", [True, False])
def test_pieces_give_the_whole(device, wrap, masked, causal):
    (q, k, v), cache = operands(20, device), nn.KVCache(2, 2, 23, 20, device=device)
    allowed = np.random.default_rng(0).random((2, 1, 1, 23)) < (2 if masked == "no" else 0.7)
    mask = sg.tensor(
        np.where(allowed, 0, -np.inf).astype("f") if masked == "float" else allowed, device=device
    )
    step = wrap(lambda *x: nn.attention(*x, causal=causal, grouped=True, cache=cache))
    for at in pieces(7, 1, 1, 1, 3, 1, 6):
        own = {"no": None, "so far": mask[..., : at.stop]}.get(masked, mask)
        out = step(q[:, :, at], k[:, :, at], v[:, :, at], own)
        seen = np.tri(20, dtype=bool)[at] if causal else np.arange(20) < at.stop
        expected = by_numpy(q[:, :, at], k, v, seen & allowed[..., :20])
        np.testing.assert_allclose(out, expected, atol=1e-5)
    assert (cache.length, cache.keys.tolist(), cache.values.tolist()) == (
        20,
        k.tolist(),
        v.tolist(),
    )


def test_append_gives_views_for_attention_of_ones_own(device):
    (q, k, v), cache = operands(6, device), nn.KVCache(2, 2, 6, 20, device=device)

    @sg.compile
    def step(q, k, v):
        return nn.attention(q, *cache.append(k, v), causal="end", grouped=True)

    outputs = [step(*(x[:, :, at] for x in (q, k, v))) for at in pieces(2, 1, 1, 1, 1)]
    close(sg.concat(outputs, 2), nn.attention(q, k, v, causal=True, grouped=True))


def test_one_capture_serves_every_token_and_every_text(device):
    (q, k, v), cache = operands(40, device), nn.KVCache(2, 2, 40, 20, device=device)

    @sg.compile
    def step(q, k, v, cache):
        q, k = (nn.rotary(x, cache.positions(1)) for x in (q, k))
        return nn.attention(q, k, v, causal=True, grouped=True, cache=cache)

    expected = nn.attention(nn.rotary(q), nn.rotary(k), v, causal=True, grouped=True)
    for kept in (0, 0, 25):
        cache.truncate(kept)
        outputs = [step(*(x[:, :, t : t + 1] for x in (q, k, v)), cache) for t in range(kept, 40)]
        close(sg.concat(outputs, 2), expected[:, :, kept:])
    assert step.cache_info()[:3] == (1, 94, 0)
    with pytest.raises(sg.ShapeError, match="holds 40 of 40 positions, and has no room for 1 more"):
        step(*(x[:, :, :1] for x in (q, k, v)), cache)
    assert cache.length == 40


@pytest.mark.parametrize("wrap", [lambda f: f, sg.compile], ids=["eager", "compiled"])
def test_a_token_copies_none_of_the_cache(wrap):
    cache, (_, k, v) = nn.KVCache(2, 2, 1100, 64), operands(999, width=64)
    cache.append(k, v)
    token = operands(1, width=64)
    step = wrap(lambda *x: nn.attention(*x, causal=True, grouped=True, cache=cache))
    step(*token)
    place = np.from_dlpack(cache.keys).ctypes.data
    tracemalloc.start()
    step(*token)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 64 * 4 / 10  # of the keys of one head
    assert (cache.length, np.from_dlpack(cache.keys).ctypes.data) == (1001, place)


def test_what_was_truncated_has_no_effect(device):
    (q, k, v), cache = operands(3, device), nn.KVCache(2, 2, 9, 20, device=device)
    cache.append(*[sg.full((2, 2, 9, 20), np.nan, device=device)] * 2)
    cache.truncate()
    twin = copy.copy(cache)
    for own in (cache, twin):
        found = nn.attention(q, k, v, causal=True, grouped=True, cache=own)
        close(found, nn.attention(q, k, v, causal=True, grouped=True))
    for own, x in ((cache, k), (twin, v)):
        own.append(x, x)
    assert [x.keys[:, :, 3:].tolist() for x in (cache, twin)] == [k.tolist(), v.tolist()]


def test_a_result_from_trainable_parameters_cannot_join_a_tape():
    layer, x, cache = nn.Linear(2, 2), sg.ones((1, 1, 1, 2)), nn.KVCache(1, 1, 9, 2)
    for out in (nn.attention(x, layer(x), x, cache=cache), cache.append(x, nn.Parameter(x))[1]):
        with pytest.raises(sg.TapeError, match="gradient would be lost"):
            x.trace() + out


def test_a_summary_leaves_it_as_it_was():
    layer, cache = nn.MultiheadAttention(4, 2), nn.KVCache(1, 2, 9, 2)
    assert "(1, 3, 4)" in nn.summary(layer, sg.ones((1, 3, 4)), cache=cache)
    assert cache.length == 0


def layers():
    encoder, decoder = nn.TransformerEncoderLayer(8, 2, 16), nn.TransformerDecoderLayer(8, 2, 16)
    yield nn.MultiheadAttention(8, 2), 0, False
    yield encoder, 0, False
    yield decoder, 0, True
    yield nn.TransformerEncoder(encoder, 2), 2, False
    yield nn.TransformerDecoder(decoder, 3), 3, True
    yield nn.Transformer(8, 2, 1, 2, 16).decoder, 2, True


@pytest.mark.parametrize(("layer", "depth", "has_memory"), list(layers()))
@pytest.mark.parametrize("wrap", [lambda f: f, sg.compile], ids=["eager", "compiled"])
def test_the_attention_layers_take_one(layer, depth, has_memory, wrap):
    x, memory = sg.randn((2, 7, 8)), [sg.randn((2, 3, 8))] * has_memory
    is_real = sg.arange(9)[None] >= sg.tensor([[0], [2]])  # the second text is padded on the left
    cache = [nn.KVCache(2, 2, 9, 4) for _ in range(depth)] or nn.KVCache(2, 2, 9, 4)
    layer.eval()
    step = wrap(lambda x: layer(x, *memory, key_mask=is_real, causal=True, cache=cache))
    outputs = [step(x[:, at]) for at in pieces(3, 1, 1, 1, 1)]
    close(sg.concat(outputs, 1), layer(x, *memory, key_mask=is_real[:, :7], causal=True))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (
            "attend(q, k[:1], v[:1])",
            sg.ShapeError,
            r"takes keys and values of shape \(2, 2, count, 20\)",
        ),
        ("attend(q[:, :, :1], k, v)", sg.ShapeError, "with one count"),
        ("attend(q[0], k[0], v[0])", sg.ShapeError, r"must each be \(batch, heads"),
        ("attend(q[:, :5], k, v)", sg.ShapeError, "5 heads of queries do not divide among 2"),
        ("attend(q, k, v, grouped=False)", sg.ShapeError, "only with grouped=True"),
        ("attend(q, k.astype(sg.f64), v)", sg.DTypeError, "f64"),
        (
            "attend(q, k, v, sg.tri(2, dtype=sg.bool_))",
            sg.ShapeError,
            "covers 2 keys, and with the cache there are 4",
        ),
        ("attend(q, k, v, sg.tri(2, 7, 0, sg.bool_))", sg.ShapeError, "has room for only 6"),
        ("attend(*operands(5))", IndexError, "has no room for 5 more"),
        ("attend(q, k.trace(), v)", sg.TapeError, "no gradient passes through a cache"),
        ("attend(q.trace(False), nn.Parameter(k), v)", sg.TapeError, "no gradient passes"),
        ("sg.jvp(lambda q: attend(q, k, v), (q,), (q,))", sg.TapeError, "no gradient passes"),
        ("sg.vmap(lambda q: attend(q, k, v))(q[None])", sg.TapeError, "vmap has no cache"),
        ("attend(q, k, v, dropout=0.1)", ValueError, r"call eval\(\) first"),
        ("attend(q, k, v, causal='start')", ValueError, "True, False or 'end'"),
        ("attend(q, k, v, cache=[cache])", TypeError, "must be an nn.KVCache, got list"),
        ("cache.append(k, v[..., :3])", sg.ShapeError, "KVCache.append: this cache takes"),
        ("cache.truncate(-1)", ValueError, "at least 0"),
        ("sg.compile(lambda: nn.KVCache(1, 1, 1, 1))()", sg.CompileError, "Make it outside"),
        ("nn.KVCache(1, 1, -1, 1)", sg.ShapeError, "KVCache"),
        (
            "stack(q[:, 0], cache=[cache] * 2)",
            ValueError,
            "each of its 2 layers needs a cache of its own",
        ),
        ("stack(q[:, 0], cache=cache)", ValueError, "each of its 2 layers"),
        ("nn.rotary(q[..., :3])", sg.ShapeError, "the width must be even"),
        ("nn.rotary(q, sg.arange(3))", sg.ShapeError, r"the positions must be \(2,\)"),
        ("nn.rotary(k, sg.zeros((2, 2), sg.i64))", sg.ShapeError, r"unsqueeze\(1\)"),
        ("nn.rotary(q, sg.ones(2))", sg.DTypeError, "rotary"),
        ("nn.rotary(q, base=0)", ValueError, "base must be positive"),
    ],
)
def test_a_mistake_leaves_the_cache_as_it_was(source, error, message):
    (q, k, v), cache = operands(2), nn.KVCache(2, 2, 6, 20)
    cache.append(k, v)

    def attend(*args, **options):
        return nn.attention(*args, **{"grouped": True, "cache": cache} | options)

    stack = nn.TransformerEncoder(nn.TransformerEncoderLayer(20, 2, 4), 2).eval()
    with pytest.raises(error, match=message):
        eval(
            source,
            globals() | {"q": q, "k": k, "v": v, "cache": cache, "attend": attend, "stack": stack},
        )
    assert (cache.length, cache.keys.tolist()) == (2, k.tolist())


def test_rotary_scores_depend_only_on_the_distance(isa):
    q, k = (sg.randn((2, 300, 3, 36), sg.f64).transpose(1, 2) for _ in "qk")
    for interleaved in (False, True):
        near, far = (
            nn.rotary(q, start, interleaved=interleaved)
            @ nn.rotary(k, start, interleaved=interleaved).transpose(2, 3)
            for start in (0, 100_000)
        )
        np.testing.assert_allclose(near, far, atol=1e-8)
        assert not sg.allclose(near, q @ k.transpose(2, 3), atol=0.1)
