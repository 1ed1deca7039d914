"""The low-level door: `split_tape`, `merge`, `add_backward_op` and `put_tape`."""

import pytest

import shapegrad as sg
from shapegrad import TapeError, nn


def product(a, b, calls=None):
    """`a * b`, computed outside the library."""
    (a, a_tape), (b, b_tape) = a.split_tape(), b.split_tape()
    out = sg.tensor(a.numpy() * b.numpy())

    def backward(grads):
        for own, other in ((a, b), (b, a)):
            slot = grads.try_alloc_for(own)
            if calls is not None:
                calls.append(slot is not None)
            if slot is not None:
                slot.add(grads[out] * other)

    return out.put_tape(a_tape.merge(b_tape).add_backward_op("product", backward))


def test_it_joins_the_built_in_operations():
    x, w = sg.tensor(2.0), nn.Parameter(sg.tensor(5.0))
    out = product(x.trace() * 3, w + 1)
    grads = (out * out).backward()
    assert (out.op, out.tape.names()) == ("product", ["mul", "add", "product"])
    assert (grads[x].item(), grads[w].item(), len(grads)) == (72 * 18, 72 * 6, 2)


def test_no_slot_for_a_constant_or_what_wrt_leaves_out():
    a, b, calls = sg.tensor(2.0), sg.tensor(3.0), []
    product(a.trace(), b, calls).backward()
    product(a.trace(), b.trace(), calls).backward(wrt=b)
    assert calls == [True, False, False, True]


def test_an_unreached_closure_is_not_called():
    x, calls = sg.tensor(2.0).trace(), []
    stats = sg.where(product(x, x, calls) > 0, x, 0).backward().stats
    assert (calls, stats.ops_skipped) == ([], 1)


def test_it_follows_the_rules_for_parameters():
    w, x = nn.Parameter(sg.tensor(3.0)), sg.tensor(2.0)
    assert (product(w, w) * x.trace()).backward()[w].item() == 12
    with pytest.raises(TapeError, match="would be lost"):
        product(w, x).trace()
    loss = product(w, x.trace())
    w.assign(x)
    with pytest.raises(TapeError, match="product was written"):
        loss.backward()
    with sg.no_grad():
        assert product(w, x.trace()).tape.names() == []


def test_it_can_be_differentiated_twice():
    x = sg.tensor(3.0)
    first = product(x.trace(), x.trace()).backward(create_graph=True).traced(x)
    assert (first.item(), first.backward()[x].item()) == (6, 2)


def reversed_gradient(traced):
    h, tape = traced.split_tape()

    def backward(grads):
        grads[h] = -grads[h]

    return h.put_tape(tape.add_backward_op("reverse", backward))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda h: h * 3 + reversed_gradient(h) * 5, -2),
        (lambda h: reversed_gradient(h) * 5 + h * 3, -2),
        (lambda h: sg.where(reversed_gradient(h) > 0, h, 0), 1),
    ],
)
def test_an_input_as_the_output_passes_on_the_gradient_of_that_use(function, expected):
    x = sg.tensor(1.0)
    assert function(x.trace() * 2).backward()[x].item() == 2 * expected


def passing(out, traced):
    """`out`, with the gradient of the identity, computed off the tape."""
    x, tape = traced.split_tape()

    def backward(grads):
        grads.try_alloc_for(x).add(sg.tensor(grads[out].item()))

    return out.put_tape(tape.add_backward_op("passing", backward))


def test_one_tensor_can_be_the_output_of_two_operations():
    a, b, shared = sg.tensor(1.0), sg.tensor(1.0), sg.tensor(0.0)
    first, second = passing(shared, a.trace()), passing(shared, b.trace())
    grads = (first * 3 + second * 5).backward()
    assert (grads[a].item(), grads[b].item(), len(grads)) == (3, 5, 2)


def test_a_constant_term_keeps_the_second_derivatives_around_it():
    x = sg.tensor(0.0).trace()
    slope = passing(sg.tensor(1.0), x.exp()).backward(create_graph=True).traced(x)
    grads = (slope + x).backward()
    assert (grads[x].item(), len(grads)) == (2, 1)


def test_a_parameter_that_was_not_merged_is_checked_when_it_is_reached():
    w, x = nn.Parameter(sg.tensor(3.0)), sg.tensor(2.0)
    tape = x.trace().tape.add_backward_op("scale", lambda grads: grads.try_alloc_for(w).add(x))
    loss = sg.tensor(6.0).put_tape(tape)
    assert loss.backward(wrt=w, retain=True)[w].item() == 2
    w.assign(x)
    with pytest.raises(TapeError, match="scale was written"):
        loss.backward()


def test_splitting_and_putting_back_changes_nothing():
    x = sg.tensor(1.0)
    bare, tape = (x.trace() * 2).split_tape()
    assert (type(bare.tape), type(tape)) == (sg.NoneTape, sg.OwnedTape)
    assert bare.put_tape(tape).backward()[x].item() == 2


def test_merging_and_extending_leave_a_tape_as_it_was():
    none, owned = sg.NoneTape(), sg.tensor(1.0).trace().exp().tape
    assert type(none.merge(none)) is sg.NoneTape
    assert none.merge(owned).names() == owned.merge(owned).names() == ["exp"]
    assert owned.add_backward_op("more", print).names() == ["exp", "more"]
    assert owned.names() == ["exp"]


def test_mistakes_are_loud():
    x = sg.tensor([1.0]).trace()
    bare, tape = x.split_tape()
    longer = tape.add_backward_op("dropped", print)
    for out in (sg.ones((1,)), bare):
        with pytest.raises(TapeError, match=r"tape = tape\.add_backward_op"):
            out.put_tape(tape)
    assert [bare.put_tape(t).tape.names() for t in (longer, tape)] == [["dropped"], []]
    with pytest.raises(TapeError, match="would drop"):
        x.put_tape(sg.NoneTape())

    def run(closure):
        sg.ones(()).put_tape(x.tape.add_backward_op("custom", closure)).backward()

    unmerged = x * 2
    with pytest.raises(TapeError, match=r"merge\(\) the tape of every input"):
        run(lambda grads: grads.try_alloc_for(unmerged))
    with pytest.raises(sg.ShapeError, match=r"expected shape \(1,\), got \(2,\)"):
        run(lambda grads: grads.try_alloc_for(x).add(sg.ones((2,))))
    assert sg.is_grad_enabled()


def test_a_pass_that_does_not_need_a_closure_leaves_it_usable():
    x, y = sg.ones(()).trace(), sg.ones(()).trace()
    inner, tape = x.split_tape()
    out = inner.detach()
    h = (
        out.put_tape(
            tape.add_backward_op(
                "door", lambda grads: (slot := grads.try_alloc_for(inner)) and slot.add(grads[out])
            )
        )
        * 3
    )
    assert (h * y).backward(wrt=y)[y].item() == h.backward()[x].item() == 3
