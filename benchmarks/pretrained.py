"""SmolLM2-135M beside `transformers`: loading, decoding with a cache, and training adapters."""

import importlib
import itertools
import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import targets
from memory import megabytes
from timing import alternate, medians, milliseconds, processes, show

ROOT = Path(__file__).parent.parent
MODEL = "HuggingFaceTB/SmolLM2-135M"
ADAPTED, RANK = ["q_proj", "k_proj", "v_proj", "o_proj"], 8
TOKENS = 16  # that one timed call decodes
DECODED = [(1, 32), (1, 1000), (8, 32)]  # how many texts, and the first position
TRAINED = [(4, 128), (1, 512)]  # how many windows, and their length


class Contender(NamedTuple):
    is_ours: bool
    in_bf16: bool
    is_compiled: bool = False


CONTENDERS = {
    "shapegrad": Contender(True, False),
    "sg.compile": Contender(True, False, True),
    "shapegrad, bf16": Contender(True, True),
    "sg.compile, bf16": Contender(True, True, True),
    "transformers": Contender(False, False),
    "transformers, bf16": Contender(False, True),
}


def _loader(who: Contender, threads: int, folder: str) -> Callable[[], Any]:
    """Imports all that loading needs, and gives the function that loads."""
    if who.is_ours:
        import shapegrad as sg

        sg.set_num_threads(threads)
        sg.zeros((), sg.bf16)  # which imports ml_dtypes
        sys.path.insert(0, str(ROOT / "examples"))
        example = importlib.import_module("16_llama_lora")
        return lambda: example.pretrained(folder)
    sys.path.insert(0, str(ROOT / ".venv" / "transformers"))  # see the Makefile
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    torch.set_num_threads(threads)
    transformers.logging.disable_progress_bar()
    cls, dtype = transformers.LlamaForCausalLM, torch.bfloat16 if who.in_bf16 else torch.float32
    return lambda: cls.from_pretrained(folder, dtype=dtype).requires_grad_(False)


def _ids(*shape: int) -> np.ndarray[Any, Any]:
    return np.random.default_rng(0).integers(0, 40_000, shape)


def _loading(who: Contender, threads: int, folder: str) -> tuple[float, float]:
    """The seconds to load the model and run one token, and the peak megabytes that this adds."""
    load, library = _loader(who, threads, folder), "shapegrad" if who.is_ours else "torch"
    rest, start = megabytes("VmRSS"), time.perf_counter()
    load()(sys.modules[library].tensor([[1]]))  # a file that is mapped is read only now
    return time.perf_counter() - start, megabytes("VmHWM") - rest


def _decoding(
    who: Contender, threads: int, folder: str, texts: int, start: int
) -> Callable[[], Any]:
    model, ids = _loader(who, threads, folder)(), _ids(texts, start + TOKENS)
    library = sys.modules["shapegrad" if who.is_ours else "torch"]
    prompt = library.tensor(ids[:, :start])
    tokens = [library.tensor(ids[:, at : at + 1]) for at in range(start, start + TOKENS)]
    if who.is_ours:
        caches = model.new_caches(texts, start + TOKENS)
        model.next_logits(prompt, caches)
        step = library.compile(model.next_logits) if who.is_compiled else model.next_logits

        def ours() -> float:
            for cache in caches:
                cache.truncate(start)
            with library.matmul_precision(library.bf16 if who.in_bf16 else library.f32):
                return float([step(token, caches).max().item() for token in tokens][-1])

        return ours

    with library.inference_mode():
        cache = model(prompt, logits_to_keep=1).cache

    def theirs() -> float:
        with library.inference_mode():
            tops = [model(token, cache=cache).logits.max().item() for token in tokens]
            cache.crop(-TOKENS)
        return float(tops[-1])

    return theirs


def _training(
    who: Contender, threads: int, folder: str, batch: int, length: int
) -> Callable[[], Any]:
    model, ids = _loader(who, threads, folder)(), _ids(batch, length + 1)
    return _our_step(who, model, ids) if who.is_ours else _their_step(model, ids)


def _our_step(who: Contender, model: Any, ids: np.ndarray[Any, Any]) -> Callable[[], Any]:
    import shapegrad as sg

    opt, windows = sg.optim.AdamW(sg.nn.add_lora(model, ADAPTED, RANK), 1e-4), sg.tensor(ids)

    def step(windows: Any) -> Any:
        with sg.matmul_precision(sg.bf16 if who.in_bf16 else sg.f32):
            loss = model.loss(windows.trace())
        opt.step(loss.backward())
        return loss.detach()

    function: Any = sg.compile(step) if who.is_compiled else step
    return lambda: function(windows).item()


def _their_step(model: Any, ids: np.ndarray[Any, Any]) -> Callable[[], Any]:
    """The adapters are hooks in the model's own dtype, with none of a library's bookkeeping."""
    torch, adapters = sys.modules["torch"], list[Any]()
    for name, layer in model.named_modules():
        if name.rpartition(".")[2] in ADAPTED:
            sizes = (layer.in_features, RANK), (RANK, layer.out_features)
            pair = [torch.nn.Linear(*x, bias=False, dtype=model.dtype) for x in sizes]
            torch.nn.init.zeros_(pair[1].weight)
            layer.register_forward_hook(lambda _, x, y, pair=pair: y + pair[1](pair[0](*x)))
            adapters += [x.weight for x in pair]
    opt, windows = torch.optim.AdamW(adapters, 1e-4, fused=True), torch.tensor(ids)

    def step() -> float:
        logits = model(windows[:, :-1], use_cache=False).logits.float()
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
        opt.zero_grad()
        loss.backward()
        opt.step()
        return float(loss.item())

    return step


def _show_loading(options: Namespace, folder: str) -> None:
    size, rows = os.path.getsize(f"{folder}/model.safetensors") / 1e6, []
    for name in ("shapegrad", "transformers", "transformers, bf16"):
        with processes([name]) as fresh:
            seconds, peak = fresh[name].call(_loading, CONTENDERS[name], options.threads, folder)
        share = (
            targets.at_most(peak / size, targets.LOADING_OVER_FILE) if name == "shapegrad" else ""
        )
        rows.append([name, f"{seconds:.2f}", f"{peak:.0f}", share or f"{peak / size:.2f}"])
    title = f"Loading {size:.0f} MB of bf16 weights, and taking one token"
    show(title, ["", "seconds", "peak MB above rest", "times the file"], rows)


def _timed(options: Namespace, folder: str, make: Any, sizes: tuple[int, int]) -> list[str]:
    """Its first result is a loss or a logit, on which all the contenders must agree."""
    with processes(CONTENDERS) as contenders:
        for name, process in contenders.items():
            process.prepare(make, CONTENDERS[name], options.threads, folder, *sizes)
        firsts = {name: process.results(2)[0] for name, process in contenders.items()}
        for name, first in firsts.items():
            tolerance = 5e-2 if CONTENDERS[name].in_bf16 else 1e-4
            np.testing.assert_allclose(first, firsts["transformers"], tolerance, err_msg=name)
        times = alternate(contenders, options.rounds, 0.25)
    times = {
        name: [x / (TOKENS if make is _decoding else 1) for x in xs] for name, xs in times.items()
    }
    ours, theirs = (
        min(x for name, x in medians(times).items() if CONTENDERS[name].is_ours == side)
        for side in (True, False)
    )
    return [
        *map(milliseconds, times.values()),
        targets.at_least(theirs / ours, targets.TRANSFORMERS),
    ]


def run(options: Namespace) -> None:
    from huggingface_hub import hf_hub_download

    files = [hf_hub_download(MODEL, name) for name in ("config.json", "model.safetensors")]
    folder = os.path.dirname(files[0])
    _show_loading(options, folder)
    cases = itertools.chain(
        ((f"a token of {n} at position {at:,}", _decoding, (n, at)) for n, at in DECODED),
        ((f"a step on {n} x {length} tokens", _training, (n, length)) for n, length in TRAINED),
    )
    rows = [
        [name, *_timed(options, folder, make, sizes)]
        for name, make, sizes in cases
        if options.matching in name
    ]
    show(f"{MODEL}, in ms", ["", *CONTENDERS, "their best over our best"], rows)
