"""Checkpoints and other files of tensors."""

import importlib
import io
import json
import os
import pickle
import random
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import resumable
import safetensors.numpy

import shapegrad as sg
from shapegrad import CheckpointError, nn, optim
from shapegrad._backends.world import world

FIXTURES = Path(__file__).parent / "fixtures"
SUFFIXES = [".safetensors", ".npz"]


@pytest.fixture(params=SUFFIXES)
def path(request, tmp_path):
    return tmp_path / f"model{request.param}"


def contents(tensors):
    return {name: (x.dtype, x.shape, x.tolist()) for name, x in tensors.items()}


def by_hand(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def test_every_dtype_and_layout_comes_back(path, device):
    x = sg.arange(6.0, device=device).reshape((2, 3))
    dtypes = (sg.f32, sg.f64, sg.f16, sg.bf16, sg.i64, sg.i32, sg.u8, sg.bool_)
    tensors = {f"a/é.{dtype}": x.astype(dtype).T for dtype in dtypes}
    tensors |= {
        "sliced": x[::-1, 1:],
        "wide": x.broadcast_to((2, 2, 3)),
        "one": x[1, 1],
        "none": x[:0],
    }
    sg.save_tensors(path, tensors | {"array": np.asfortranarray(x.numpy()).astype(">f4")})
    assert contents(sg.load_tensors(path)) == contents(tensors | {"array": x})


def test_tied_weights_are_stored_once_and_stay_tied(path, device):
    (model, _), other = (
        resumable.made(),
        nn.Sequential(nn.Embedding(5, 3, dtype=sg.f64, device=device)),
    )
    sg.save(path, model)
    assert "3.weight" not in sg.load_tensors(path)
    twin, _ = resumable.made()
    sg.load(path, twin)
    sg.load(path, other, strict=False)
    assert twin[3].weight is twin[0].weight
    assert twin[3].weight.tolist() == model[0].weight.tolist() == other[0].weight.tolist()


def test_a_run_resumed_in_a_new_process_equals_the_unbroken_one(path):
    model, opt = resumable.made()
    resumable.train(model, opt, 5)
    sg.save(path, model, opt)
    subprocess.run([sys.executable, resumable.__file__, path, "12"], check=True)
    resumed = sg.load_tensors(path)
    resumable.train(model, opt, 12)
    sg.save(path, model, opt)
    assert contents(resumed) == contents(sg.load_tensors(path))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_checkpoint_of_format_1_opens_whole(suffix, tmp_path):
    """The fixtures are `resumable.py` after five steps from seed 0. They never change."""
    fixture, again = FIXTURES / f"format1{suffix}", tmp_path / f"again{suffix}"
    model, opt = resumable.made()
    sg.load(fixture, model, opt)
    sg.save(again, model, opt)
    assert contents(sg.load_tensors(again)) == contents(sg.load_tensors(fixture))
    assert (opt.steps, opt.lr, model[1].num_batches_tracked.item()) == (
        5,
        pytest.approx(0.05 * 0.9**5),
        5,
    )
    resumable.train(model, opt, 12)
    sg.seed(0)
    unbroken, fresh = resumable.made()
    resumable.train(unbroken, fresh, 12)
    np.testing.assert_allclose(model[0].weight, unbroken[0].weight, atol=1e-4)


def test_a_checkpoint_of_format_2_opens_whole(tmp_path):
    """The fixture is `resumable.py` after five steps on two ranks, from the seeds 0 and 1."""
    fixture, again = FIXTURES / "format2.safetensors", tmp_path / "again.safetensors"
    model, opt = resumable.made()
    with pytest.warns(sg.ShapegradWarning, match="numbers of 2 ranks, and this job has 1"):
        sg.load(fixture, model, opt)
    sg.save(again, model, opt)
    assert contents(sg.load_tensors(again)) == contents(sg.load_tensors(fixture))
    drawn = sg.rand(()).item()
    sg.seed(0)
    resumable.train(*resumable.made(), 5)
    assert (opt.steps, drawn) == (5, sg.rand(()).item())


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_more_ranks_than_were_saved_all_draw_their_own_numbers(rank, monkeypatch):
    sg.seed(rank)
    model, opt = resumable.made()
    resumable.train(model, opt, 5)
    wanted = sg.rand(()).item() if rank < 2 else sg.rand((), rng=sg.Rng(9)).item()
    monkeypatch.setattr(world(), "rank", rank)
    monkeypatch.setattr(world(), "size", 3)
    sg.seed(9)
    with pytest.warns(sg.ShapegradWarning, match="numbers of 2 ranks, and this job has 3"):
        sg.load(FIXTURES / "format2.safetensors", model, opt)
    assert sg.rand(()).item() == wanted


def test_a_rank_is_told_when_one_stream_replaces_its_seed(monkeypatch):
    model, opt = resumable.made()
    monkeypatch.setattr(world(), "rank", 1)
    sg.load(FIXTURES / "format1.npz", model, opt)
    sg.seed(1)
    with pytest.warns(sg.ShapegradWarning, match="replaces the seed of rank 1"):
        sg.load(FIXTURES / "format1.npz", model, opt)


def test_weights_alone_leave_the_random_numbers_as_they_are(path):
    model, opt = resumable.made()
    sg.save(path, model, opt)
    sg.seed(3)
    sg.load(path, model)
    assert sg.rand(()).item() == sg.rand((), rng=sg.Rng(3)).item()


def test_files_of_others(tmp_path):
    path, entry = tmp_path / "model.safetensors", {"shape": [2], "data_offsets": [0, 4]}
    path.write_bytes(by_hand({"w": {"dtype": "BF16", **entry}}, bytes.fromhex("803F00C0")))
    script = f"import shapegrad as sg; print(sg.load_tensors({str(tmp_path)!r})['w'].tolist())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1.0, -2.0]\n"
    path.write_bytes(by_hand({"w": {"dtype": "I16", **entry}}, bytes.fromhex("0100FEFF")))
    assert contents(sg.load_tensors(path)) == {"w": (sg.i32, (2,), [1, -2])}
    np.savez_compressed(tmp_path / "x.npz", w=np.arange(6, dtype=">f8").reshape(2, 3).T)
    assert sg.load_tensors(tmp_path / "x.npz")["w"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_sharded_index(tmp_path):
    layer, index = nn.Linear(2, 1), tmp_path / "model.safetensors.index.json"
    sg.save_tensors(tmp_path / "a.safetensors", {"weight": sg.ones((1, 2), sg.f16)})
    sg.save_tensors(tmp_path / "b.safetensors", {"bias": sg.ones((1,), sg.f64)})
    index.write_text(
        json.dumps({"weight_map": {"weight": "a.safetensors", "bias": "b.safetensors"}})
    )
    sg.load(tmp_path, layer)
    assert layer(sg.ones((2,))).item() == 3
    for shard, cause in {
        "a.safetensors": "not in its shard",
        "c": "no file",
        "../b": "own folder",
    }.items():
        index.write_text(json.dumps({"weight_map": {"bias": shard}}))
        with pytest.raises(CheckpointError, match=cause):
            sg.load(index, layer, strict=False)


def test_a_misfit_lists_everything_and_changes_nothing(path):
    model, opt = resumable.made()
    before = model.state_dict()
    wrong = {name: x + 1 for name, x in before.items() if name != "3.bias"}
    sg.save_tensors(path, wrong | {"1.bias": sg.ones((4,)), "extra": sg.ones(())})
    with pytest.raises(CheckpointError) as raised:
        sg.load(path, model)
    assert sorted(str(raised.value).split("\n  ")[1:]) == [
        "1.bias: expected shape (3,), got (4,)",
        "3.bias: missing",
        "extra: the model has no such name",
    ]
    with pytest.raises(CheckpointError, match="has no optimizer's state"):
        sg.load(path, model, opt, strict=False)
    saved = FIXTURES / f"format1{path.suffix}"
    for other, cause in {
        optim.SGD(model): "expected SGD with 0 groups, got AdamW with 1",
        optim.AdamW([model, optim.Group(model[1])], amsgrad=True): "max_exp_avg_sq: missing",
        optim.AdamW(
            [model, nn.Linear(1, 1)]
        ): "2 of the optimizer's parameters are not in the model",
    }.items():
        with pytest.raises(CheckpointError, match=cause):
            sg.load(saved, model, other)
        assert other.steps == 0
    assert contents(model.state_dict()) == contents(before)


def huge_npz():
    header, archive = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
    )
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("w.npy", header.getvalue())
    return archive.getvalue()


def pickled_npz():
    archive = io.BytesIO()
    np.savez(archive, w=np.array([{}], object))
    return archive.getvalue()


BAD_FILES = {
    "empty": (SUFFIXES, b"", "it is empty"),
    "pickle": (SUFFIXES, pickle.dumps({"w": 1}), "it is a pickle"),
    "pointer": (SUFFIXES, b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS"),
    "page": (SUFFIXES, b"<!DOCTYPE html><p>Sign in", "a web page"),
    "cut": ([".safetensors"], (FIXTURES / "format1.safetensors").read_bytes()[:-5], "truncated"),
    "cut npz": ([".npz"], (FIXTURES / "format1.npz").read_bytes()[:-50], "truncated"),
    "header": ([".safetensors"], (2**42).to_bytes(8, "little") + b"{}", "claims 4,398,046,511,104"),
    "tensor": (
        [".safetensors"],
        by_hand({"w": {"dtype": "U8", "shape": [2**42], "data_offsets": [0, 2**42]}}),
        "truncated",
    ),
    "huge npz": ([".npz"], huge_npz(), "claims 4,398,046,511,104 bytes"),
    "objects": ([".npz"], pickled_npz(), "w.npy is a pickle"),
    "misnamed": ([".npz"], by_hand({}), "not in the format that its suffix names"),
    "newer": ([".safetensors"], by_hand({"__metadata__": {"shapegrad.format": "3"}}), "upgrade"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_named_for_what_it_is(kind, tmp_path):
    suffixes, data, cause = BAD_FILES[kind]
    for path in (tmp_path / f"model{suffix}" for suffix in suffixes):
        path.write_bytes(data)
        with pytest.raises(CheckpointError, match=cause):
            sg.load(path, nn.Linear(1, 1))


def damaged(data, rng):
    data, place = bytearray(data), rng.randrange(len(data))
    junk = rng.choice(
        [rng.randbytes(rng.randint(1, 4)), b"9", b"-", b"\xff\xff\xff\x7f", b"[", b'"']
    )
    data[place : rng.choice([place + len(junk)] * 6 + [place, len(data)])] = junk
    return bytes(data)


@pytest.mark.parametrize("name", ["format1.safetensors", "format1.npz", "index.json"])
def test_fuzzed_files_load_or_give_a_clear_error(name, tmp_path):
    rng, path, refused = random.Random(0), tmp_path / name, 0
    model, opt = resumable.made()
    sg.save(tmp_path / "shard", model)
    index = json.dumps({"weight_map": dict.fromkeys(model.state_dict(), "shard")}).encode()
    original = index if name == "index.json" else (FIXTURES / name).read_bytes()
    for _ in range(600):
        path.write_bytes(damaged(original, rng))
        before = [x.numpy().tobytes() for x in model.state_dict().values()]
        try:
            sg.load(path, model, None if name == "index.json" else opt)
            sg.load_tensors(path)
        except CheckpointError:
            refused += 1
            assert [x.numpy().tobytes() for x in model.state_dict().values()] == before
    assert refused > 200


@pytest.mark.parametrize("failure", ["full", "killed"])
def test_a_failed_save_leaves_the_earlier_file_whole(failure, path):
    """Beyond its limit on file size, a process gets an error, or by default is killed."""
    sg.save_tensors(path, {"w": sg.ones((2,))})
    script = (
        "import resource, signal, sys, shapegrad as sg\n"
        "big = {'w': sg.ones((100_000,))}\n"
        f"signal.signal(signal.SIGXFSZ, signal.{'SIG_IGN' if failure == 'full' else 'SIG_DFL'})\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))\n"
        "sg.save_tensors(sys.argv[1], big)"
    )
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert sg.load_tensors(path)["w"].tolist() == [1, 1]
    if failure == "full":
        assert "which is left as it was" in result.stderr
        assert os.listdir(path.parent) == [path.name]
    else:
        assert result.returncode < 0


def test_a_save_keeps_links_and_permissions(path):
    link = path.with_stem("latest")
    path.touch(mode=0o640)
    link.symlink_to(path)
    sg.save(link, nn.Linear(1, 1))
    assert (link.is_symlink(), path.stat().st_mode & 0o777, len(sg.load_tensors(path))) == (
        True,
        0o640,
        2,
    )


def test_the_format_is_in_the_metadata(tmp_path):
    sg.save(tmp_path / "model", nn.Linear(1, 1))
    with safetensors.safe_open(tmp_path / "model", "np") as file:
        assert file.metadata() == {"shapegrad.format": "1", "format": "pt"}
    with pytest.raises(FileNotFoundError, match="there is no file"):
        sg.load_tensors(tmp_path / "absent")


def test_equal_checkpoints_have_equal_bytes(tmp_path):
    (model, opt), path, saved = resumable.made(), tmp_path / "model.safetensors", set()
    for _ in range(8):
        sg.save(path, model, opt)
        saved.add(path.read_bytes())
    assert len(saved) == 1


@pytest.mark.torch
def test_hugging_face_loads_our_files(tmp_path):
    torch, hub = map(importlib.import_module, ("torch", "huggingface_hub"))
    ours, path = nn.Linear(3, 2), tmp_path / "model.safetensors"
    for write in (lambda: sg.save(path, ours), lambda: sg.save_tensors(path, ours.state_dict())):
        write()
        for source in (path, tmp_path):
            theirs = torch.nn.Linear(3, 2)
            hub.load_torch_model(theirs, source, strict=True)
            assert theirs.weight.tolist() == ours.weight.tolist()


def test_a_file_of_no_tensors_loads(path):
    sg.save_tensors(path, {})
    assert sg.load_tensors(path) == {}
    sg.load(path, nn.ReLU())
    sg.save(path, nn.ReLU())
    assert sg.load_tensors(path) == {}
    sg.load(path, nn.ReLU(), strict=False)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "a FIFO"),
        (lambda path: os.mknod(path, stat.S_IFSOCK | 0o600), "a socket"),
        (os.mkdir, "a folder"),
        (lambda path: path.touch(mode=0o444), "read-only"),
    ],
    ids=["fifo", "socket", "folder", "read-only"],
)
def test_a_save_replaces_only_a_writable_regular_file(make, cause, path):
    make(path)
    link, before = path.with_stem("latest"), path.stat()
    link.symlink_to(path)
    for target in (path, link):
        with pytest.raises(CheckpointError, match=f"left as it was: it is {cause}"):
            sg.save(target, nn.Linear(1, 1))
    assert (path.stat(), len(os.listdir(path.parent))) == (before, 2)


@pytest.mark.parametrize("stem", ["模" * 80, "🙂" * 60, "a" * 243], ids=["three", "four", "one"])
def test_a_long_name_is_saved_whatever_the_bytes_of_a_character(stem, path):
    sg.save_tensors(path.with_stem(stem), {"w": sg.ones((2,))})
    assert sg.load_tensors(path.with_stem(stem))["w"].tolist() == [1, 1]
    with pytest.raises(CheckpointError, match="Choose a shorter name"):
        sg.save_tensors(path.with_stem(stem * 2), {})
    with pytest.raises(CheckpointError, match="there is no file"):
        sg.load_tensors(path.with_stem(stem * 2))
    assert os.listdir(path.parent) == [stem + path.suffix]


def test_a_refused_write_names_its_one_cause(tmp_path):
    with pytest.raises(CheckpointError, match="reserved for an index of shards"):
        sg.save_tensors(tmp_path / "x.json", {})
    with pytest.raises(CheckpointError, match="__metadata__ is reserved for the file's header"):
        sg.save_tensors(tmp_path / "x.npz", {"__metadata__": sg.ones(1)})
    with pytest.raises(CheckpointError, match="it is a folder") as caught:
        sg.save_tensors(tmp_path, {})
    assert caught.exconly().partition(":")[0].endswith(".FileWriteError")
