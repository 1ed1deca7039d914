"""What the tape computes, and how it refuses to lose a gradient."""

import copy
import threading

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import TapeError, nn, optim


@pytest.fixture
def t(device):
    return lambda data: sg.tensor(data, dtype=sg.f32, device=device)


@pytest.fixture
def layer(device):
    return nn.Linear(2, 2, device=device)


def gradient(function, x):
    return function(x.trace()).sum().backward()[x].tolist()


class TestGraphs:
    @pytest.mark.parametrize(
        ("function", "expected"),
        [
            (lambda h: 3 * h + 5 * h, 16),
            (lambda h: 5 * h + 3 * h, 16),
            (lambda h: h + h, 4),
            (lambda h: h * h, 24),
            (lambda h: (h + h) + (h + h) + h, 10),
        ],
    )
    def test_a_value_used_more_than_once(self, t, function, expected):
        assert gradient(lambda x: function(2 * x), t(3)) == expected

    def test_accumulating_does_not_write_to_a_gradient_that_is_shared(self, t):
        a, b = t([1, 1]), t([1, 1])
        x, y = a.trace(), b.trace()
        grads = (x * 7 + (x + y) * 2).sum().backward()
        assert (grads[a].tolist(), grads[b].tolist()) == ([9, 9], [2, 2])

    def test_inputs_traced_separately(self, t):
        a, b = t(2), t(5)
        grads = (a.trace() * b.trace()).backward()
        assert (grads[a].item(), grads[b].item()) == (5, 2)

    def test_all_traces_share_one_gradient(self, t):
        x = t(3)
        traced = x.trace()
        grads = (traced * x.trace() * x).backward()  # the last factor is a constant
        assert (grads[x].item(), grads[traced].item(), len(grads)) == (18, 18, 1)

    def test_a_dead_branch_holding_inf(self, t):
        x = t(0).trace()
        unused = 1 / x
        assert (unused.item(), (3 * x).backward()[x].item()) == (np.inf, 3)

    def test_a_tape_holds_exactly_its_ancestors(self, t):
        h = t(1).trace().exp()
        left, right = h.tanh(), h.relu()
        assert (h.tape.names(), right.tape.names()) == (["exp"], ["exp", "relu"])
        assert (right + left).tape.names() == ["exp", "tanh", "relu", "add"]

    @pytest.mark.parametrize("differentiate", [True, False])
    def test_a_chain_of_100_000_additions(self, t, differentiate):
        x = t(1).trace()
        total = x
        for _ in range(100_000):
            total = total + x
        assert total.item() == 100_001
        if differentiate:
            assert total.backward()[x].item() == 100_001
        del total  # freeing it must not recurse either

    def test_metadata(self, t, layer):
        x = t([1, 2])
        described = [
            (v.requires_grad, v.is_leaf, v.op, type(v.tape))
            for v in (x, x.trace(), x.trace(False), layer.weight, layer.weight.T, layer(x.trace()))
        ]
        assert described == [
            (False, True, None, sg.NoneTape),
            (True, True, None, sg.OwnedTape),
            (False, True, None, sg.OwnedTape),
            (True, True, None, sg.NoneTape),
            (True, False, "transpose", sg.NoneTape),
            (True, False, "linear", sg.OwnedTape),
        ]
        assert not x.trace(False).trace().requires_grad
        assert not x.astype(sg.i64).trace().requires_grad

    def test_third_derivative(self, t):
        x = t(2)
        value = x.trace() ** 4
        for expected in (32, 48, 48):
            value = value.backward(create_graph=True).traced(x)
            assert value.item() == expected


class TestBackward:
    def test_twice_needs_retain(self, t):
        x = t([1, 2])
        loss = x.trace().square().sum()
        assert loss.backward(retain=True)[x].tolist() == loss.backward()[x].tolist() == [2, 4]
        with pytest.raises(TapeError, match="retain=True"):
            loss.backward()

    def test_pruned_operations_stay_usable(self, t, layer):
        x = t([1, 2])
        h = x.trace() * 3
        layer(h).sum().backward(wrt=layer)
        assert h.sum().backward()[x].tolist() == [3, 3]

    def test_wrt_takes_intermediates_and_mixed_lists(self, t, layer):
        x = t([1, 2])
        h = x.trace() * 3
        grads = (h.square().sum() + layer.bias.sum()).backward(wrt=[h, layer, x])
        assert (grads[h].tolist(), grads[x].tolist()) == ([6, 12], [18, 36])
        assert (len(grads), layer.bias in grads) == (3, True)

    def test_a_refused_pass_changes_nothing(self, t, layer):
        x = t([1, 2])
        grads = (x.trace() * 2).sum().backward()
        good = x.trace() * 5
        stale = layer(x.trace())
        layer.bias.assign(t([0, 0]))
        with pytest.raises(TapeError, match="linear was written after its forward pass"):
            (stale + good).sum().backward(into=grads)
        assert grads[x].tolist() == [2, 2]
        assert good.sum().backward(into=grads)[x].tolist() == [7, 7]

    def test_a_step_between_forward_and_backward(self, t, layer):
        first, second = (layer(t([1, 2]).trace()).sum() for _ in range(2))
        optim.SGD(layer).step(first.backward())
        with pytest.raises(TapeError, match="call backward before the step"):
            second.backward()

    def test_a_write_is_seen_through_a_view(self, t, layer):
        with sg.no_grad():
            view = layer.weight.T
        loss = (t([1, 2]).trace() @ view).sum()
        layer.weight.assign(layer.weight * 2)
        with pytest.raises(TapeError, match="matmul was written"):
            loss.backward()

    def test_the_source_array_may_change_afterwards(self, device):
        array = np.array([1.0, 2.0], np.float32)
        x = sg.tensor(array, device=device)
        loss = x.trace().square().sum()
        array[:] = 100
        assert loss.backward()[x].tolist() == [2, 4]

    def test_a_missing_gradient_says_why(self, t, layer):
        x, unread, frozen = t([1, 2]), nn.Parameter(t(1)), nn.Parameter(t(1), requires_grad=False)
        h = layer(x.trace())
        grads = (h * frozen).sum().backward(retain=True)
        for tensor, cause in {
            t(1): "not traced",
            unread: "does not depend on it",
            frozen: "frozen",
            h: "result of linear, freed",
            x.astype(sg.i64): "only Float",
        }.items():
            with pytest.raises(KeyError, match=cause):
                grads[tensor]
        with pytest.raises(KeyError, match="not among backward's wrt"):
            h.sum().backward(wrt=layer)[x]
        with pytest.raises(TapeError, match="create_graph=True"):
            grads.traced(x)


class TestExpressionsOfParameters:
    def test_they_bring_their_history_to_the_tape(self, t):
        w, a, b = (nn.Parameter(t([[1, 2], [3, 4]])) for _ in range(3))
        x = t([[1, 10]]).trace()
        grads = ((x @ w.T).sum() + (w * w).sum() + (x @ (a @ b)).sum()).backward()
        assert grads[w].tolist() == [[1 + 2, 10 + 4], [1 + 6, 10 + 8]]
        assert grads[a].tolist() == [[3, 7], [30, 70]]
        assert grads[b].tolist() == [[31, 31], [42, 42]]

    def test_buffers_frozen_parameters_and_masks_may_take_part(self, t):
        w, scale = nn.Parameter(t([-1, 2])), nn.Buffer(t([3, 3]))
        frozen = nn.Parameter(t([5, 5]), requires_grad=False)
        made = sg.where(w > 0, w, 0) * scale * frozen
        assert (t(1).trace() * made).sum().backward()[w].tolist() == [0, 15]

    def test_one_that_is_traced_has_a_gradient_of_its_own(self, t):
        w = nn.Parameter(t(1))
        h = w * 2
        grads = (h.trace() * 5).backward()
        assert (grads[h].item(), grads[w].item()) == (5, 10)

    def test_one_serves_many_passes_until_its_parameter_is_written(self, t):
        w = nn.Parameter(t([[0]]))
        scale, view = w.exp(), w.T
        for _ in range(2):
            assert (t(2).trace() * scale).sum().backward()[w].item() == 2
        w.assign(t([[3]]))
        assert (t(2).trace() * view * view).sum().backward()[w].item() == 12
        with pytest.raises(TapeError, match="exp was written"):
            (t(2).trace() * scale).sum().backward()


class TestInference:
    @pytest.mark.parametrize(
        "enter",
        [
            lambda lost, x: x + lost,
            lambda lost, x: lost.retaped(x),
            lambda lost, x: lost.trace(),
            lambda lost, x: (lost.relu() * 2).T @ x,
            lambda lost, x: lost.put_tape(x.tape),
            lambda lost, x: x.tape.merge(lost.tape),
        ],
    )
    def test_its_result_cannot_enter_a_tape(self, t, layer, enter):
        with pytest.raises(TapeError, match=r"trace\(\) or retaped.*untraced.*detach\(\)"):
            enter(layer(t([1, 2])), t([1, 2]).trace())

    def test_both_fixes_work(self, t, layer):
        constant, x = t([1, 2]), t([1, 2]).trace()
        grads = (x + layer(constant.retaped(x))).sum().backward()
        assert (layer.weight in grads, constant in grads) == (True, False)
        assert layer.weight not in (x + layer(constant).detach()).sum().backward()

    def test_what_cannot_lose_a_gradient_is_a_constant(self, t, layer):
        c = t([1, 2])
        with sg.no_grad():
            quiet = layer(c)
        grad = layer(c.trace()).sum().backward()[layer.bias]
        mask = (layer(c) > -100).astype(sg.f32)
        frozen = copy.deepcopy(layer).freeze()(c)
        for constant in (quiet, grad, mask, frozen):
            assert gradient(constant.__mul__, c) == constant.tolist()

    def test_retaped_will_not_drop_a_tape(self, t, layer):
        assert type(layer(t([1, 2])).retaped(t(0)).tape) is sg.NoneTape
        with pytest.raises(TapeError, match=r"retaped: .* detach"):
            t(1).trace().retaped(t(0))

    def test_a_copy_will_not_drop_a_history(self, t, layer):
        for x in (t(1).trace(), layer.weight.T):
            with pytest.raises(TapeError, match="detach"):
                copy.deepcopy(x)


class TestNoGrad:
    def test_results_are_constants_with_an_empty_tape(self, t, layer):
        h, penalty = t([1, 2]).trace() * 2, layer.bias.sum()
        with sg.no_grad():
            loss = (layer(h) + layer(t([1, 2]))).sum()
        assert (type(loss.tape), loss.tape.names(), loss.requires_grad) == (sg.OwnedTape, [], False)
        with sg.no_grad():
            traced = penalty.trace()
        for constant in (loss, traced):
            with pytest.raises(TapeError, match="no_grad"):
                constant.backward()

    def test_it_decorates_nests_and_survives_errors(self):
        @sg.no_grad()
        def failing():
            with sg.no_grad():
                pass
            raise ValueError(sg.is_grad_enabled())

        for _ in range(2):
            with pytest.raises(ValueError, match="False"):
                failing()
            assert sg.is_grad_enabled()

    def test_it_refuses_a_generator_whose_body_it_would_miss(self):
        with pytest.raises(TypeError, match="yields or awaits"):
            sg.no_grad()(lambda: (yield))

    def test_it_is_per_thread(self):
        seen = []
        with sg.no_grad():
            thread = threading.Thread(target=lambda: seen.append(sg.is_grad_enabled()))
            thread.start()
            thread.join()
        assert seen == [True]


class TestBatchNorm:
    @pytest.fixture
    def statistics(self, t):
        return nn.Buffer(t([1])), nn.Buffer(t([4]))

    def test_evaluation_reads_the_running_statistics_and_passes_gradients(self, t, statistics):
        x, weight = t([[3], [7]]), nn.Parameter(t([10]))
        out = nn.batch_norm(x.trace(), *statistics, weight, eps=0)
        grads = out.sum().backward()
        assert (out.tolist(), [s.item() for s in statistics]) == ([[10], [30]], [1, 4])
        assert (grads[x].tolist(), grads[weight].item()) == ([[5], [5]], 4)

    def test_training_moves_them_and_leaves_earlier_passes_usable(self, t, statistics):
        x = t([[3], [7]])
        outs = [nn.batch_norm(x.trace(), *statistics, training=True, momentum=0.5) for _ in "12"]
        assert [s.item() for s in statistics] == [4, 7]
        assert x in (outs[0] * outs[1]).sum().backward()

    def test_an_evaluation_is_stale_once_they_have_moved(self, t, statistics):
        x = t([[3], [7]])
        out = nn.batch_norm(x.trace(), *statistics)
        nn.batch_norm(x, *statistics, training=True)
        with pytest.raises(TapeError, match="batch_norm was written"):
            out.sum().backward()


class TestNothingElseChanges:
    def test_what_was_handed_out_stays(self, t, layer):
        def loss():
            return layer(t([3, 4]).trace()).square().sum()

        grads, weight = loss().backward(), layer.weight
        handed = [grads[weight], weight.detach(), weight.T.detach(), *layer.state_dict().values()]
        handed += [weight.numpy(), weight.reshape((4,)).numpy(), np.asarray(weight)]
        handed += [weight.astype(sg.f32), weight.to(weight.device), weight.contiguous()]
        before = [x.tolist() for x in handed]

        loss().backward(into=grads)
        grads.clip_norm(0.5)
        grads.clip_value(0.1)
        optim.AdamW(layer, lr=0.5).step(grads)
        layer.load_state_dict({"weight": np.ones((2, 2)), "bias": np.ones(2)})
        assert [x.tolist() for x in handed] == before

    def test_gradients_share_no_buffer(self, t):
        a, b, x = nn.Parameter(t([0, 0])), nn.Parameter(t([0, 0])), t([3, 4])
        grads = ((a + b) * x.trace()).sum().backward()
        assert not np.shares_memory(grads[a].numpy(), grads[b].numpy())
        assert grads.clip_norm(50**0.5 / 2).item() == pytest.approx(50**0.5)
        assert grads[a].tolist() == grads[b].tolist() == pytest.approx([1.5, 2])

    def test_clipping_covers_parameters_alone(self, t):
        a, b, x = nn.Parameter(t([100])), nn.Parameter(t([0])), t([1])
        grads = ((3 * a + 4 * b) * x.trace()).sum().backward()
        assert (grads.clip_norm(6).item(), grads.clip_norm(1).item()) == (5, 5)
        assert [grads[v].item() for v in (a, b, x)] == pytest.approx([0.6, 0.8, 300])
        grads.clip_value(0.7)
        assert [grads[v].item() for v in (a, b, x)] == pytest.approx([0.6, 0.7, 300])

    def test_clipping_a_gradient_whose_square_overflows(self, t):
        w = nn.Parameter(t([0, 0]))
        grads = (w * t([3e20, 4e20]).trace()).sum().backward()
        assert grads.clip_norm(1).item() == pytest.approx(5e20)
        assert grads[w].tolist() == pytest.approx([0.6, 0.8])

    def test_a_deep_copy_has_its_own_gradients(self, t, layer):
        twin, x = copy.deepcopy(layer), t([1, 2]).trace()
        grads = (layer(x) + 3 * twin(x)).sum().backward()
        assert (grads[layer.bias].tolist(), grads[twin.bias].tolist()) == ([1, 1], [3, 3])
