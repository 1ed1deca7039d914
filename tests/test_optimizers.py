import copy

import pytest

import shapegrad as sg
from shapegrad import nn, optim


class Heads(nn.Module):
    def __init__(self, device=None):
        self.used, self.unused = (nn.Linear(2, 1, device=device) for _ in range(2))

    def gradients(self):
        return self.used(sg.ones((2,), device=self.used.weight.device).trace()).sum().backward()


def values(model):
    return [parameter.tolist() for parameter in model.parameters()]


def test_a_tied_weight_is_stepped_once_with_its_whole_gradient(device):
    first, second = (nn.Linear(1, 1, bias=False, device=device) for _ in range(2))
    second.weight = first.weight = nn.Parameter(sg.ones((1, 1), device=device))
    x = sg.ones((1,), device=device).trace()
    optim.SGD([first, second], lr=0.1).step((first(x) + second(x)).sum().backward())
    assert first.weight.item() == pytest.approx(0.8)


def test_adamw_by_hand(device):
    w = nn.Parameter(sg.tensor([2.0], dtype=sg.f64, device=device))
    opt, grads = optim.AdamW([w], lr=0.1, betas=(0.5, 0.75), eps=0, weight_decay=1), sg.Gradients()
    for gradient, expected in ((4, 2 * 0.9 - 0.1), (1, 1.7 * 0.9 - 0.1 * 2 / (52 / 7) ** 0.5)):
        grads[w] = sg.full_like(w, gradient)
        opt.step(grads)
        assert w.item() == pytest.approx(expected, rel=1e-12)


def test_a_parameter_without_a_gradient_is_named_and_nothing_changes(device):
    model = Heads(device)
    before = values(model)
    with pytest.raises(sg.TapeError, match=r"reached unused\.weight, unused\.bias.*unused='skip'"):
        optim.AdamW(model).step(model.gradients())
    with pytest.raises(sg.TapeError, match=r"reached parameter 1 of shape \(1,\), and nothing"):
        optim.AdamW([model.used, model.unused.bias]).step(model.gradients())
    assert values(model) == before


def test_skip_leaves_it_alone_and_keeps_no_state():
    model = Heads()
    before, opt = values(model), optim.AdamW(model, unused="skip")
    opt.step(model.gradients())
    assert [a == b for a, b in zip(values(model), before, strict=True)] == [0, 0, 1, 1]
    assert len(opt._states) == 2


def test_each_step_sees_the_model_and_the_rate_as_they_stand():
    model = Heads()
    opt = optim.SGD(model, lr=1)
    model.unused.freeze()
    model.used.bias = nn.Parameter(sg.zeros((1,)))
    opt.step(model.gradients())
    opt.lr = 0.5
    opt.step(model.gradients())
    grads = model.gradients()
    model.used.bias.requires_grad = False
    opt.step(grads)
    assert model.used.bias.item() == -1.5


def test_a_copy_of_model_and_optimizer_continues_alike():
    model = Heads()
    opt = optim.AdamW(model, unused="skip")
    opt.step(model.gradients())
    twin, twin_opt = copy.deepcopy((model, opt))
    for module, optimizer in ((model, opt), (twin, twin_opt)):
        grads = module.gradients()
        grads.clip_value(0.1)
        optimizer.step(grads)
    assert values(twin) == values(model)


def test_parameters_of_several_dtypes_and_devices():
    kinds = [(sg.f32, sg.Cpu()), (sg.f64, sg.Cpu()), (sg.f32, sg.Reference())]
    parameters = [nn.Parameter(sg.ones((), *kind)) for kind in kinds]
    grads = sum(w.astype(sg.f32).to(sg.Cpu()) for w in parameters).trace().backward()
    assert grads.norm().item() == pytest.approx(3**0.5)
    optim.SGD(parameters, lr=0.25).step(grads)
    assert [w.item() for w in parameters] == [0.75] * 3


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda m: optim.SGD(m, lr=-1), ValueError, "SGD: lr must be at least 0"),
        (lambda m: optim.SGD(m, lr=float("nan")), ValueError, "lr must be"),
        (lambda m: optim.SGD(m, nesterov=True), ValueError, "nesterov needs a momentum"),
        (lambda m: optim.AdamW(m, betas=(1, 0.9)), ValueError, "below 1"),
        (lambda m: optim.AdamW(m, unused="ignore"), ValueError, "'error' or 'skip'"),
        (lambda m: optim.AdamW([]), ValueError, "there are no parameters"),
        (lambda m: optim.AdamW([sg.ones((1,))]), TypeError, "wrap a tensor in nn.Parameter"),
        (lambda m: optim.AdamW(m).step(None), TypeError, "pass the gradients"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make(Heads())


def test_schedules():
    def rates(schedule):
        return pytest.approx([schedule(step) for step in range(7)])

    assert rates(optim.linear(4, 6, warmup=2, final=2)) == [2, 4, 4, 3.5, 3, 2.5, 2]
    assert rates(optim.cosine(4, 3)) == [4, 3, 1, 0, 0, 0, 0]
    assert rates(optim.step_decay(4, 2, 0.5, warmup=1)) == [4, 4, 4, 2, 2, 1, 1]
    with pytest.raises(ValueError, match="a warm-up must end before"):
        optim.cosine(1, 5, warmup=5)
    with pytest.raises(ValueError, match="step_decay: factor must be at least 0, got -1"):
        optim.step_decay(1, 5, -1)
    with pytest.raises(ValueError, match="step_decay: every must be at least 1, got 0"):
        optim.step_decay(1, 0)


def test_groups_and_schedules_set_the_rates():
    a, b, c = (nn.Parameter(sg.ones(())) for _ in range(3))
    opt = optim.SGD(
        [a, b, optim.Group(b, lr=0.5), optim.Group([c], weight_decay=1)], lr=lambda n: n + 1
    )
    opt.step((a + b + c).trace().backward())
    assert ([x.item() for x in (a, b, c)], opt.lr, opt.steps) == ([0, 0.5, -1], 2, 1)
    with pytest.raises(ValueError, match="in two groups"):
        optim.SGD([optim.Group(a), optim.Group([b, a])])


def test_a_bad_rate_from_a_schedule_changes_nothing():
    a, b = (nn.Parameter(sg.ones(())) for _ in range(2))
    opt = optim.Adam([a, optim.Group(b, lr=lambda n: -1)])
    with pytest.raises(ValueError, match="lr must be at least 0"):
        opt.step((a + b).trace().backward())
    assert (a.item(), opt.steps) == (1, 0)
