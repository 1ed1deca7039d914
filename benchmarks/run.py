"""Measures speed and memory beside the peers, and prints tables. See docs/performance.md."""

import argparse

import accuracy
import bf16
import editor
import environment
import inference
import memory
import operations
import pretrained
import products
import ragged
import ranks
import small
import startup
import tables
import threads
import training
import transforms
from contenders import CONTENDERS
from workloads import WORKLOADS

SECTIONS = {
    "products": products.run,
    "steps": training.steps,
    "bf16": bf16.run,
    "ragged": ragged.run,
    "table": tables.run,
    "inference": inference.run,
    "pretrained": pretrained.run,
    "transforms": transforms.run,
    "operations": operations.run,
    "small": small.run,
    "threads": threads.run,
    "memory": memory.peaks,
    "growth": memory.growth,
    "ranks": ranks.run,
    "accuracy": accuracy.run,
    "import": startup.importing,
    "checking": startup.checking,
    "editor": editor.run,
}


def main() -> None:
    import shapegrad as sg

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument(
        "--without",
        nargs="+",
        choices=CONTENDERS,
        default=[],
        help="contenders to leave out of the steps, such as torch.compile and jax.jit",
    )
    parser.add_argument(
        "--matching", default="", help="only the operations, models or cases that have this text"
    )
    parser.add_argument("--threads", type=int, default=sg.get_num_threads())
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chart", help="a file to draw the steps in")
    options = parser.parse_args()
    environment.configure_peers()

    kernels = environment.instruction_set()
    print(f"{environment.cpu_name()}, {kernels}, {options.threads} threads.")
    if kernels == "avx2":
        print(environment.AVX2_CAVEAT)
    for section in options.only:
        SECTIONS[section](options)


if __name__ == "__main__":
    main()
