"""The names under which a module's state is stored and loaded."""

import json

import pytest
import resumable
import safetensors.numpy

import shapegrad as sg
from shapegrad import CheckpointError, ShapegradWarning, nn, optim


class Holder(nn.Module):
    def __init__(self, **attributes):
        vars(self).update(attributes)


def layer():
    return nn.Linear(2, 2)


def values(model):
    return [x.tolist() for x in model.state_dict().values()]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    "make",
    [
        lambda: {1: layer(), "1": layer()},
        lambda: {"a.0": layer(), "a": [layer()]},
        lambda: {"a": layer(), "a.weight": nn.Buffer(sg.ones((2, 2)))},
    ],
    ids=["types", "dots", "buffer"],
)
def test_two_tensors_under_one_name_are_never_lost_in_silence(make, path):
    model, cause = Holder(parts=make()), r"two tensors are stored under one name \(parts\.\S+weight"
    for optimizer in (None, optim.SGD(model)):
        with pytest.raises(CheckpointError, match=cause):
            sg.save(path, model, optimizer)
    assert not path.exists()
    with pytest.warns(ShapegradWarning, match=cause):
        state = model.state_dict()
    sg.save_tensors(path, state)
    for load in (lambda: model.load_state_dict(state), lambda: sg.load(path, model)):
        with pytest.warns(ShapegradWarning, match=cause):
            load()


def test_the_second_name_of_a_tied_layer_takes_no_other_layers_values(path):
    def made():
        tied = layer()
        return Holder(first=tied, parts={1: layer(), "1": tied})

    model, twin = made(), made()
    sg.save(path, model)
    sg.load(path, twin)
    assert values(twin) == values(model)


def test_names_that_a_file_would_mix_up_are_refused(path):
    with pytest.raises(CheckpointError, match="reserved for the optimizer's state"):
        sg.save(path, Holder(**{"optimizer/a": layer()}))
    with pytest.raises(CheckpointError, match="cannot hold the name"):
        sg.save(path.with_suffix(".npz"), Holder(parts={"a\0b": layer(), "a\0c": layer()}))


def test_loading_nothing_warns(path):
    model, other = layer(), {f"module.{name}": x for name, x in layer().state_dict().items()}
    before = values(model)
    for state in (other, {}):
        sg.save_tensors(path, state)
        with pytest.warns(ShapegradWarning, match="no name matches.* has weight, bias") as found:
            model.load_state_dict(state, strict=False)
        assert found[0].filename == __file__
        with pytest.warns(ShapegradWarning, match="no name matches"):
            sg.load(path, model, strict=False)
    assert values(model) == before
    model.load_state_dict(other | {"bias": sg.ones((2,))}, strict=False)
    assert model.bias.tolist() == [1, 1]


WRAPPERS = {
    "once": sg.checkpoint,
    "twice": lambda x: sg.checkpoint(sg.checkpoint(x)),
    "compiled outside": lambda x: sg.compile(sg.checkpoint(x)),
    "compiled inside": lambda x: sg.checkpoint(sg.compile(x)),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapped_model_is_saved_as_the_plain_one(wrap, path):
    model, opt = resumable.made()
    model[1].owner, model.last = model, layer().freeze()
    resumable.train(model, opt, 2)
    wrapped, plain = wrap(model), path.with_stem("plain")
    sg.save(path, wrapped, opt)
    sg.save(plain, model, opt)
    assert list(sg.load_tensors(path)) == list(sg.load_tensors(plain))
    assert list(wrapped.state_dict()) == list(model.state_dict())
    assert list(dict(wrapped.named_parameters())) == list(dict(model.named_parameters()))
    sg.load(plain, wrapped, opt)


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapper_passes_on_what_is_done_to_it(wrap):
    inner, seen = layer(), []
    wrapped = wrap(inner).eval().freeze().apply(seen.append)
    assert (inner.training, inner.weight.requires_grad) == (False, False)
    assert inner in seen
    assert inner in wrapped.modules()


@pytest.mark.parametrize("wrap", [sg.checkpoint, lambda x: x], ids=["wrapped", "plain"])
def test_a_checkpoint_with_the_wrappers_prefix_resumes(wrap, path):
    """Release 0.1.0 stored `sg.checkpoint(model)` just as it does `Holder(module=model)`."""
    (model, opt), (twin, resumed) = resumable.made(), resumable.made()
    resumable.train(model, opt, 3)
    sg.save(path, Holder(module=model), opt)
    with safetensors.safe_open(path, "np") as file:
        training = json.loads(file.metadata()["shapegrad.training"])
    assert "module.0.weight" in training["parameter_steps"]
    resumable.train(model, opt, 6)
    sg.load(path, wrap(twin), resumed)
    resumable.train(twin, resumed, 6)
    assert values(twin) == values(model)


def test_a_model_may_have_a_module_of_its_own():
    model = Holder(module=layer())
    for source in (model, Holder(module=model)):
        twin = sg.checkpoint(Holder(module=layer()))
        twin.load_state_dict(source.state_dict())
        assert list(twin.state_dict()) == ["module.weight", "module.bias"]
        assert values(twin) == values(model)
