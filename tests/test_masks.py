"""What an attention mask hides has no effect, and a mask that hides nothing is warned of."""

import numpy as np
import pytest
from harness import with_gradients

import shapegrad as sg
from shapegrad import nn

inf, nan = np.inf, np.nan
LENGTH, CLEAN = 61, 50  # more than a block of queries


def drawn(dtype):
    """The output's gradient, the queries, the keys and the values."""
    return np.random.default_rng(0).standard_normal((4, 2, LENGTH, 5)).astype(dtype)


def spoilt(x):
    x = x.copy()
    x[:, CLEAN:] = np.random.default_rng(1).choice([nan, inf, -inf, 1], x[:, CLEAN:].shape)
    return x


def attention_under(visible, kind, device, dtype=np.float64, **options):
    def attend(q, k, v):
        if kind == "causal":
            return nn.attention(q, k, v, causal=True, **options)
        return nn.attention(q, k, v, mask.trace() if kind == "learnt" else mask, **options)

    offsets = np.where(visible, 0, -inf).astype(dtype)
    mask = sg.tensor(visible if kind == "bool" else offsets, device=device)
    return attend


def exact(g, q, k, v, visible):
    """The output and the three gradients, in NumPy."""
    g, q, k, v = (x.astype(float) for x in (g, q, k, v))
    scale = q.shape[-1] ** -0.5
    weights = np.exp(q @ k.mT * scale) * visible
    weights /= weights.sum(-1, keepdims=True)
    slopes = weights * (g @ v.mT - (g * (weights @ v)).sum(-1, keepdims=True)) * scale
    return weights @ v, slopes @ k, slopes.mT @ q, weights.mT @ g


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize("kind", ["bool", "float", "learnt"])
def test_padding_has_no_effect(kind, dtype, tolerance, device, every_way):
    (g, q, k, v), visible = drawn(dtype), np.arange(LENGTH)[None] < CLEAN
    f = with_gradients(attention_under(visible, kind, device, dtype))
    for keys, values in ((spoilt(k), v), (k, spoilt(v))):
        for found in every_way(f, g, q, keys, values):
            np.testing.assert_allclose(found, exact(g, q, k, v, visible), atol=tolerance)


@pytest.mark.parametrize("kind", ["causal", "bool", "float"])
@pytest.mark.parametrize("bad", ["k", "v", "qkv"])
def test_later_positions_have_no_effect_on_a_loss_of_earlier_ones(kind, bad, device, every_way):
    (g, *inputs), visible = drawn(np.float64), np.tri(LENGTH, dtype=bool)
    g[:, CLEAN:] = 0
    given = [spoilt(x) if name in bad else x for name, x in zip("qkv", inputs, strict=True)]
    wanted, *gradients = exact(g, *inputs, visible)
    for out, *found in every_way(with_gradients(attention_under(visible, kind, device)), g, *given):
        np.testing.assert_allclose(out[:, :CLEAN], wanted[:, :CLEAN], atol=1e-13)
        np.testing.assert_allclose(found, gradients, atol=1e-13)
        assert np.isnan(out[:, -1]).any()


def test_a_spoilt_sequence_leaves_the_one_packed_beside_it(device, every_way):
    g, *inputs = drawn(np.float64)
    visible = np.equal.outer(*[np.arange(LENGTH) < CLEAN] * 2)
    expected = np.array(exact(g, *inputs, visible))[:, :, :CLEAN]
    f = with_gradients(attention_under(visible, "bool", device))
    for found in every_way(f, spoilt(g), *map(spoilt, inputs)):
        np.testing.assert_allclose(np.array(found)[:, :, :CLEAN], expected, atol=1e-13)


def test_a_visible_value_shows_in_its_own_feature(every_way):
    v = np.array([[1, 1, 1, 1], [inf, -inf, nan, 3], [-inf, 1, 1, 2]])
    for (out,) in every_way(lambda x, v: [nn.attention(x, x, v, causal=True)], np.zeros((3, 2)), v):
        np.testing.assert_allclose(out, [[1, 1, 1, 1], [inf, -inf, nan, 2], [nan, -inf, nan, 2]])


@pytest.mark.parametrize("kind", ["causal", "bool"])
def test_second_derivatives_under_dropout(kind, device):
    def second(g, *inputs):
        attend = attention_under(
            np.tri(LENGTH, dtype=bool), kind, device, dropout=0.3, rng=sg.Rng(0)
        )
        traced = [sg.tensor(x, device=device).trace() for x in inputs]
        first = sg.gradient(attend(*traced)[:, :CLEAN].square(), traced, create_graph=True)
        return [x.numpy() for x in sg.gradient(sg.stack(first).square(), traced)]

    g, q, k, v = drawn(np.float64)
    np.testing.assert_allclose(second(g, q, spoilt(k), spoilt(v)), second(g, q, k, v), atol=1e-12)


def test_padded_memory_leaves_the_gradients_of_a_layer(device):
    layer = nn.MultiheadAttention(5, 1, dtype=sg.f64, device=device)
    _, x, memory, _ = drawn(np.float64)

    def gradients(memory, key_mask):
        query, source = (sg.tensor(y, device=device) for y in (x, memory))
        grads = layer(query.trace(), source, key_mask=key_mask).square().sum().backward(wrt=layer)
        return np.concatenate([grads[p].numpy().ravel() for p in layer.parameters()])

    key_mask = sg.tensor(np.tile(np.arange(LENGTH) < CLEAN, (2, 1)), device=device)
    found = gradients(spoilt(memory), key_mask)
    np.testing.assert_allclose(found, gradients(memory[:, :CLEAN], None), atol=1e-12)


class TestAFloatMaskOfZerosAndOnes:
    @pytest.mark.parametrize("wrap", [lambda f: f, sg.compile])
    @pytest.mark.parametrize(
        "source",
        [
            "nn.attention(x, x, x, sg.tri(3, device=device))",
            "nn.attention(x, x, x, mask.broadcast_to((2, 3, 3)), causal=True)",
            "nn.MultiheadAttention(4, 2, device=device)",
            "nn.TransformerEncoderLayer(4, 2, 8, device=device)",
        ],
    )
    def test_it_is_warned_of_on_the_users_line(self, source, wrap, device):
        x, keys = sg.ones((2, 3, 4), device=device), sg.ones((2, 3), sg.bool_, device)
        names = {"nn": nn, "sg": sg, "device": device}
        if source.startswith("nn.attention"):
            f = eval(f"lambda x, mask: {source}", names)
        else:
            layer = eval(source, names)
            f = lambda x, mask: layer(x, mask=mask, key_mask=keys)  # noqa: E731
        with pytest.warns(
            UserWarning, match="added to the scores, and hides nothing.*Bool"
        ) as seen:
            wrap(f)(x, sg.eye(3, device=device))
        assert [warning.category for warning in seen] == [sg.ShapegradWarning]
        assert seen[0].filename in (__file__, "<string>")

    @pytest.mark.parametrize("wrap", [lambda f: f, sg.compile])
    def test_other_masks_are_not(self, wrap, device, recwarn):
        x, lower = sg.ones((3, 4), device=device), sg.tri(3, device=device)
        between, learnt = sg.linspace(0, 1, 3, device=device), nn.Parameter(lower)
        for mask in (lower == 1, lower.log(), lower * 0, lower * 0 + 1, lower - 1, between):
            wrap(lambda mask: nn.attention(x, x, x, mask))(mask)
        wrap(lambda x: [nn.attention(x, x, x, mask) for mask in (learnt, learnt.T)])(x)
        wrap(lambda mask: nn.attention(x, x, x, mask.trace()))(lower)
        assert not recwarn
