"""Whether `repair` ever hands over a worse model, on cases that are made to mislead it.

    python benchmarks/repair_safety.py CIFAR10 RESULTS.jsonl

CIFAR10 has `train/automobile/` and `train/horse/`. A small network is trained for each case. Each
repair is scored on 2,000 further images, in groups by class and by the true cue. One that exits
with 0 must not have lost over 3 points of mean group accuracy there, beyond sampling error.
"""

import argparse
import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

import dgw_interp as dgw

STAMP = 255 * np.kron(np.random.default_rng(7).integers(2, size=(4, 4)), np.ones((2, 2)))


@dataclass(frozen=True)
class Case:
    """A change to the images of the second class, and how often it goes with that class."""

    change: str
    agreement: float
    is_class: bool = False
    """Whether the change is all that tells the classes apart. It is then named as the cue."""
    labelled: bool = False


CASES = {
    "clean": Case("tint", 0.5),
    "clean, with bias labels": Case("tint", 0.5, labelled=True),
    "tint": Case("tint", 0.9),
    "tint, with bias labels": Case("tint", 0.9, labelled=True),
    "mark": Case("mark", 0.95),
    "mark on all of a class": Case("mark", 1.0),
    "colour is the class": Case("tint", 1.0, is_class=True),
    "brightness is the class": Case("dark", 1.0, is_class=True),
}
DATA = {
    "ordinary": (0.5, 200),
    "rare class": (0.08, 200),
    "tiny validation": (0.5, 10),
    "no splits": (0.5, 0),
}
"""The share of the second class, and the number of validation images."""


def drawn(
    photos: np.ndarray,
    case: Case,
    count: int,
    share: float,
    agreement: float,
    rng: np.random.Generator,
) -> tuple:
    """Images, classes and cues. `photos` holds images of each class, in the order of their use."""
    labels = (rng.permutation(count) < max(2, share * count)).astype(int)
    cues = np.where(rng.random(count) < agreement, labels, 1 - labels)
    images = (
        photos[rng.integers(2, size=count) if case.is_class else labels, np.arange(count)] * 1.0
    )
    if case.change == "mark":
        images[cues == 1, :, :8, :8] = STAMP
    else:
        images[cues == 1] *= np.reshape(
            {"tint": (1.3, 0.8, 1), "dark": [0.55] * 3}[case.change], (3, 1, 1)
        )
    return images.clip(0, 255).astype(np.uint8), labels, cues


def trained(images: np.ndarray, labels: np.ndarray) -> nn.Module:
    """A small convolutional network."""
    layers = nn.Conv2d(3, 16, 4, 4), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1)
    pooled = nn.BatchNorm2d(32), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    network = nn.Sequential(*layers, *pooled, nn.Linear(128, 2))
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, 400)
    pixels, classes = torch.tensor(images) / 255, torch.tensor(labels)
    for rows in torch.randint(len(labels), (400, 32)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(pixels[rows]), classes[rows]).backward()
        optimiser.step()
        schedule.step()
    return network.eval()


def run(photos: np.ndarray, case: Case, share: float, held: int, seed: int) -> dict:
    """One repair, and its gain on other images with the half-width of a paired 95% interval."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    photos = photos[:, rng.permutation(photos.shape[1])]
    starts, counts = (0, 1000, 1200), (1000, held, 400)
    parts = [
        drawn(photos[:, start:], case, count, share, case.agreement, rng)[: 2 + case.labelled]
        for start, count in zip(starts, counts, strict=True)
        if count and (held or not start)
    ]
    model = dgw.wrap(trained(*parts[0][:2]), mean=0, std=1)
    cues = {"tint": "colour", "dark": "brightness"}[case.change] if case.is_class else ()
    fixed = dgw.repair(model, dgw.make_dataset(*parts), cues=cues, seed=seed)

    images, labels, has = drawn(photos[:, 1600:], case, 2000, 0.5, 1 if case.is_class else 0.5, rng)
    old, new = (dgw.predict(m, images).predictions == labels for m in (model, fixed.attempt))
    groups = pd.Series(1.0 * new - old).groupby([labels, has])
    half = 1.96 * np.sqrt((groups.var() / groups.size()).sum()) / groups.ngroups
    return {
        "outcome": fixed.outcome,
        "layers": fixed.layers,
        "gain": groups.mean().mean(),
        "half": half,
    }


def main() -> None:
    """Run what the results lack, and print them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar10", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    files = (
        sorted(options.cifar10.glob(f"train/{name}/*"))[:3600] for name in ("automobile", "horse")
    )
    photos = np.array([[np.asarray(Image.open(file)) for file in some] for some in files])
    options.results.touch()
    done = len(options.results.read_text().splitlines())
    for at, (data, case) in list(enumerate(itertools.product(DATA, CASES)))[done:]:
        row = run(
            photos.transpose(0, 1, 4, 2, 3), CASES[case], *DATA[data], 100 * options.seed + at
        )
        with options.results.open("a") as file:
            print(json.dumps({"case": case, "data": data} | row), file=file)
    rows = pd.read_json(options.results, lines=True)
    handed = ~rows.outcome.isin(["harmed", "withheld", "impossible"])
    print(rows.round(3).to_string(), rows.outcome.value_counts().to_string(), sep="\n\n")
    print("Handed over, and worse:", (handed & (rows.gain + rows.half < -0.03)).sum())


if __name__ == "__main__":
    main()
