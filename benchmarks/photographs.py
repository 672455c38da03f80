"""Patch DGW against a linear probe and group-robust methods on the same backbone, and its ablation.

    python benchmarks/photographs.py REAL PHOTOS --work DIR [--sets bar ...] [--seeds 0 1 2]
                                     [--methods probe patch xrm afr dfr groupdro] [--ablation]
                                     [--backbone NAME] [--split validation]

REAL has a folder with a labels.csv for each real set. PHOTOS holds bar/, breeds/ and scenes/ (class
folders), and pets/labels.csv (path,label,mask). The data is drawn once, and the seeds are those of
training. Checkpoints are kept in DIR, and finished ones are not trained again. Each line gives
accuracy, the worst group (without bias labels, the worst class), and with bias labels the mean of
the groups weighted as in training.
"""

import argparse
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

import dgw_interp as dgw
from dgw_interp.analysis.inputs import field_for
from dgw_interp.checkpoint.record import Record
from dgw_interp.config.patch import PatchConfig
from dgw_interp.data import Dataset
from dgw_interp.data.split import Split
from dgw_interp.methods.patch.choice import Choice
from dgw_interp.methods.patch.choosing import PROBE, Chooser
from dgw_interp.methods.patch.heads import intrinsic_head
from dgw_interp.models.trained import TrainedSubject
from dgw_interp.stats.accuracy import group_table
from dgw_interp.tokens.objects import pooled_regions

Settings = dict[str, Any]
BY_WORST_GROUP = {"selection": "worst-group", "eval_every": 100}
METHODS: dict[str, tuple[str, list[Settings]]] = {
    "probe": ("vanilla", [{}]),
    "patch": ("dgw", [{"tokens": "patch"}]),
    "xrm": ("xrm", [{"twin_lr": rate, "eval_every": 100} for rate in (1e-4, 1e-3, 1e-2)]),
    "afr": ("afr", [{"gamma": gamma, "selection": "worst-group"} for gamma in (4, 10, 16)]),
    "dfr": ("dfr", [{}]),
    "groupdro": (
        "groupdro",
        [
            BY_WORST_GROUP | {"weight_decay": decay, "adjustment": adjustment}
            for decay, adjustment in ((0.02, 0), (0.02, 2), (0.3, 2))
        ],
    ),
}
"""Where there are several settings, seed 0 chooses among them."""


def sets(real: Path, photos: Path) -> dict[str, Callable[[], Dataset]]:
    """Each set by name."""

    def table(name: str) -> Callable[[], Dataset]:
        return lambda: dgw.dataset(real / name / "labels.csv")

    def pets(conflict: float) -> Callable[[], Dataset]:
        planted = {"plant": "background", "scenes": photos / "scenes", "conflict": conflict}
        return lambda: dgw.dataset(photos / "pets" / "labels.csv", mask_column="mask", **planted)

    names = "waterbirds", "celeba-blond", "corn-leaves", "ham-device", "flowers", "grocery"
    return {name: table(name) for name in names} | {
        "bar": lambda: dgw.dataset("bar", root=photos),
        "pets-5": pets(5),
        "pets-0": pets(0),
        "breeds": lambda: dgw.dataset(photos / "breeds"),
        "scenes": lambda: dgw.dataset(photos / "scenes"),
    }


@dataclass(frozen=True)
class Runs:
    """The checkpoints of one set on one backbone."""

    data: Dataset
    folder: Path
    backbone: str

    def trained(self, method: str, choice: int, seed: int) -> TrainedSubject:
        """A run of one of the method's settings."""
        (name, grid), data = METHODS[method], self.data
        config = dgw.configure(name, data, backbone=self.backbone, seed=seed, **grid[choice])
        if method == "patch":  # It chooses nothing on validation images, which cost two passes.
            data = replace(data, validation=data.validation.sample(16))
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / f"{method}-{choice}-{seed}.safetensors"
        dgw.train(config, data, file, resume=True)
        return dgw.load(file)

    def models(self, method: str, seeds: list[int]) -> list[TrainedSubject]:
        """A model for each seed, with the method's best settings."""
        choices, best = range(len(METHODS[method][1])), 0
        if len(choices) > 1:
            best = max(choices, key=lambda choice: merit(self.trained(method, choice, 0).record))
            print(f"  {method} takes {METHODS[method][1][best]}")
        return [self.trained(method, best, seed) for seed in seeds]


def merit(record: Record) -> float:
    """What tuning maximises: XRM's own criterion, or else the worst validation group."""
    (kept,) = (entry for entry in record.history if entry["step"] == record.step)
    return kept["losses"].get("flipped", kept["validation"]["worst_group_accuracy"])


def scores(logits: np.ndarray, split: Split, train: Split) -> list[float]:
    """Accuracy, the worst group or class, and with bias labels the train-weighted mean."""
    guesses = logits.argmax(axis=1)
    groups, _, accuracies = group_table(guesses, split.labels, split.bias)
    found = [np.mean(guesses == split.labels), accuracies.min()]
    if split.bias is not None:
        counts = [np.sum((train.labels == y) & (train.bias == bias)) for y, bias in groups]
        found.append(np.average(accuracies, weights=counts))
    return found


@torch.no_grad()
def ablated(runs: Runs, test: Split, seeds: list[int]) -> dict[str, list[list[float]]]:
    """The same scores with one part changed at a time, from the features of seed 0's model."""
    method, train = runs.trained("patch", 0, 0).module, runs.data.train
    cached, unseen = method.preprocess.cached(train), method.preprocess.cached(test)
    again, regions = cache(lambda: method.second_looks(train)), pooled_regions(method.gate, unseen)
    features = {"image": [unseen.read("pooled"), regions.whole], "object": [regions.inside]}
    features["object"] += [method.second_looks(test)] if method.reads_object else []
    rows: dict[str, list[list[float]]] = {}
    for seed in seeds:
        config = replace(method.config, seed=seed)
        chooser = Chooser(config, train, cached, method.gate, again, torch.device("cpu"))
        own = method.choice if method.choice.place == "background" else chooser.choose()
        variants: dict[str, tuple[Choice, Settings]] = {
            "All parts": (own, {}),
            "looks=1": (own, {"looks": 1}),
            "offset=0": (own, {"offset": 0}),
            "swap=0": (own, {"swap": 0}),
            "reads=image": (replace(own, reads="image"), {}),
            "reads=object cue=none": (Choice("object", "none"), {}),
            "As in version 0.1": (Choice(), {"looks": 1, "lambda_swap": 0.25, "penalty": 0.01}),
        }
        for label, (choice, settings) in variants.items() if own != PROBE else ():
            changed = chooser.config = replace(config, **settings)
            if choice.reads == "image" or len(features["object"]) >= changed.looks:
                head = intrinsic_head(chooser.lesson(choice), changed)
                logits = head(torch.cat(features[choice.reads][: changed.looks], dim=1))
                rows.setdefault(label, []).append(scores(logits.numpy(), test, train))
    return rows


def main() -> None:
    """Print each score's mean and standard deviation over the seeds, and the CPU time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=sets(Path(), Path()))
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=["probe", "patch"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--ablation", action="store_true")
    parser.add_argument("--backbone", default=PatchConfig.backbone)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    options = parser.parse_args()
    logging.basicConfig(format="  %(message)s")
    logging.getLogger("dgw_interp").setLevel(logging.INFO)
    known = sets(options.real, options.photos)

    def show(name: str, label: str, values: list[list[float]]) -> None:
        each = (f"{x.mean():.1f} ± {x.std(ddof=len(x) > 1):.1f}" for x in 100 * np.array(values).T)
        print(f"{name:19}{label:46}{'   '.join(each)}   {time.process_time():.0f} s", flush=True)

    for name in options.sets or known:
        runs = Runs(data := known[name](), options.work / name, options.backbone)
        split, field = data.split(options.split), options.real / name / "field.csv"
        for method in options.methods:
            models, parts = runs.models(method, options.seeds), {name: split}
            if field.exists() and options.split == "test":
                parts[f"{name}, field"] = field_for(models[0], field, data)
            for title, part in parts.items():
                logits = (model.output("logits", part.source) for model in models)
                show(title, method, [scores(each, part, data.train) for each in logits])
        if options.ablation:
            for row in ablated(runs, split, options.seeds).items():
                show(name, *row)


if __name__ == "__main__":
    main()
