"""Patch DGW's time and memory on top of its backbone.

    python benchmarks/backbone.py speed DATA [--images N]   CPU time, against one plain pass
    python benchmarks/backbone.py warm DATA                 the command, on a filled cache
    python benchmarks/backbone.py memory [--images N]       the peak, on random tokens

DATA is a folder or a label table.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import dgw_interp as dgw
from dgw_interp import inference
from dgw_interp.data import Dataset
from dgw_interp.data.split import Split
from dgw_interp.nn.backbones import DEFAULT_BACKBONE, Backbone
from dgw_interp.tokens.cache import cached_tokens

BAR_IMAGES = 2595


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    """The time of one call, by default this process's CPU time."""
    start = clock()
    work()
    return clock() - start


def train(data: Dataset, folder: Path) -> None:
    """From loading the backbone to the written checkpoint."""
    config = dgw.configure("dgw", data, tokens="patch")
    dgw.train(config, data, folder / "model.safetensors", device="cpu", force=True)


@torch.inference_mode()
def plain_pass(splits: list[Split], batch: int, dtype: torch.dtype) -> None:
    """transformers' own model on the same images at the same size, keeping nothing."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained(DEFAULT_BACKBONE).to(dtype)
    for split in splits:
        for start in range(0, len(split), batch):
            pixels = torch.tensor(split.source[start : start + batch]) / 255
            pixels = torch.nn.functional.interpolate(pixels, 168, mode="bilinear", antialias=True)
            model(pixels.to(dtype))


def speed(source: str, images: int | None, folder: Path) -> None:
    """Training from an empty cache and from a full one, in this process."""
    data = dgw.dataset(source)
    splits = [data.train, data.validation, data.test]
    share = min(1, (images or np.inf) / sum(map(len, splits)))
    splits = [split.sample(round(share * len(split))) for split in splits]
    data = dgw.make_dataset(*splits)
    os.environ["DGW_INTERP_CACHE"] = str(folder)
    backbone, few = Backbone(), splits[0].sample(8)
    cached_tokens(backbone, few.source)
    precision = inference.precision_of(backbone)  # The plain pass gets the same speed-up.
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    plain_pass([few], 8, dtype)  # Imports are not timed.
    plain = seconds(lambda: plain_pass(splits, 8, dtype))
    cold, warm = (seconds(lambda: train(data, folder)) for _ in range(2))
    print(f"{sum(map(len, splits))} images in {precision}, {torch.get_num_threads()} thread(s)")
    print(dgw.load(folder / "model.safetensors").module.summary())
    print(f"plain pass {plain:.1f} s, cold {cold:.1f} s ({cold / plain:.2f}x), warm {warm:.1f} s")


def warm(source: str, folder: Path) -> None:
    """The whole command with its imports, once every image is cached."""
    data = dgw.dataset(source)
    backbone = Backbone()
    for split in (data.train, data.validation, data.test):
        cached_tokens(backbone, split.source)
    command = [sys.executable, "-m", "dgw_interp", "train", "--method", "dgw", "--tokens", "patch"]
    command += ["--data", source, "--out", str(folder / "model.safetensors")]
    took = seconds(lambda: subprocess.run(command, check=True), time.perf_counter)
    print(f"warm command {took:.1f} s")


def memory(images: int, folder: Path) -> None:
    """A whole run on memory-mapped 224 px images, with random tokens in place of the pass."""
    os.environ["DGW_INTERP_CACHE"] = str(folder)
    rng = np.random.default_rng(0)
    stock = torch.tensor(rng.standard_normal((256, 144, 384), np.float32)).half()

    def random_tokens(_: Backbone, pixels: torch.Tensor, names: object) -> dict[str, torch.Tensor]:
        rows = (pixels.flatten(1).sum(1) * 255).long() % len(stock)
        last, early = stock[rows], stock[rows - 1]
        pooled, attention = last[:, 0].float(), early[:, :, 0].float()
        return {"pooled": pooled, "attention": attention, "last": last, "early": early}

    def split(name: str, count: int) -> Split:
        shape = (count, 3, 224, 224)
        with (folder / name).open("wb") as file:  # A sparse file, with one band an image.
            file.truncate(np.prod(shape))
            for start in range(0, np.prod(shape), np.prod(shape[1:])):
                file.seek(start + 224**2)
                file.write(rng.integers(256, size=8, dtype=np.uint8).repeat(28).tobytes() * 28)
        pixels = np.memmap(folder / name, np.uint8, "r", shape=shape)
        pixels.sha256 = name  # As the image cache records it.
        return Split(source=pixels, labels=np.arange(count) % 6, class_names=tuple("abcdef"))

    Backbone.read = random_tokens
    shares = {"train": 0.675, "validation": 0.075, "test": 0.25}
    data = dgw.make_dataset(*(split(name, round(s * images)) for name, s in shares.items()))
    took = seconds(lambda: train(data, folder))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    print(f"{images:,} images: peak resident memory {peak / 1e9:.2f} GB, {took:.0f} s")


def main() -> None:
    """Run one measurement."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["speed", "warm", "memory"])
    parser.add_argument("data", nargs="?")
    parser.add_argument("--images", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.measure == "memory":
            memory(options.images or 10 * BAR_IMAGES, Path(scratch))
        elif options.measure == "speed":
            speed(options.data, options.images, Path(scratch))
        else:
            warm(options.data, Path(scratch))


if __name__ == "__main__":
    main()
