"""What `repair` gains on real shortcuts, with its defaults and no bias labels.

    python benchmarks/repair_real.py REAL PHOTOS WORK

The folders are as for `discover_real.py`. Cues are discovered once for each model, and the seeds
are those of the repair. Bias labels only score the result. A stopped run goes on where it was.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import real_cases as real
import timm
import torch
from sklearn.metrics import balanced_accuracy_score

import dgw_interp as dgw
from dgw_interp.discovery import finding
from dgw_interp.stats.logistic import best_penalty, fit_linear

RUNS = {
    "waterbirds-small": real.MODELS,
    "celeba-blond": real.MODELS,
    "ham-device": real.MODELS,
    "corn-leaves": ("head",),
    "covid-cxr": ("head",),
    "waterbirds": ("resnet50",),
}
IN_FIELD = 20


def resnet50(data: dgw.Dataset) -> dgw.Subject:
    """An ImageNet ResNet-50 at 224 pixels, with a head fitted by plain cross-entropy."""
    torch.manual_seed(0)
    names = data.train.class_names
    network = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=len(names)).eval()
    subject = dgw.wrap(network, size=224, mean=real.MEAN, std=real.STD, class_names=names)
    (train,) = finding.splits_for(subject, data, "train")[-1:]
    features = torch.from_numpy(subject.output("head_input", train.source))
    labels = torch.tensor(train.labels)
    penalty = best_penalty(features, labels, len(names))
    return subject.with_head(fit_linear(features, labels, len(names), penalty=penalty))


def with_field(
    subject: dgw.Subject, data: dgw.Dataset, found: object, table: Path, seed: int
) -> dict:
    """Some field images of each class join the repair, which is scored on all the others."""
    field = dgw.dataset(table).split("all")
    order = np.random.default_rng(seed).permutation(len(field))
    given = np.concatenate([order[field.labels[order] == k][:IN_FIELD] for k in set(field.labels)])
    others = field.take(np.setdiff1d(order, given))
    fixed = dgw.repair(subject, data, found, field=field.take(np.sort(given)), seed=seed)
    truth = np.array(others.class_names)[others.labels]
    scores = [
        balanced_accuracy_score(
            truth, np.array(one.class_names)[dgw.predict(one, others).predictions]
        )
        for one in (subject, fixed.subject)
    ]
    return fixed.to_dict() | {"others_before": scores[0], "others_after": scores[1]}


def run(name: str, model: str, seeds: list[int], options: argparse.Namespace) -> None:
    """Discover, and repair once for each seed."""
    if model == "resnet50":
        data = dgw.dataset(options.real / name / "labels.csv")
        subject = resnet50(data)
    else:
        folder = real.prepared(name, real.cases(options.real, options.photos)[name], options.work)
        data, subject = dgw.dataset(folder / "labels.csv"), real.subject(folder, model)
    found = dgw.discover(subject, data)
    for seed in seeds:
        began = time.process_time()
        if name == "corn-leaves":
            row = with_field(subject, data, found, options.real / name / "field.csv", seed)
        else:
            row = dgw.repair(subject, data, found, seed=seed, try_dgw=False).to_dict()
        row |= {"case": name, "model": model, "seed": seed, "seconds": time.process_time() - began}
        with (options.work / "repairs.jsonl").open("a") as file:
            print(json.dumps(row), file=file)
        print(name, model, seed, row["summary"], *row["remarks"], flush=True)


def main() -> None:
    """Run what the results lack, and print their means."""
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in ("real", "photos", "work"):
        parser.add_argument(folder, type=Path)
    parser.add_argument("--only", nargs="*", default=RUNS)
    parser.add_argument("--models", nargs="+", default=[*real.MODELS, "resnet50"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    def finished() -> list[dict]:
        results = options.work / "repairs.jsonl"
        return list(map(json.loads, results.read_text().splitlines())) if results.exists() else []

    for name in options.only:
        for model in (model for model in RUNS[name] if model in options.models):
            done = [
                row["seed"] for row in finished() if (row["case"], row["model"]) == (name, model)
            ]
            if seeds := [seed for seed in range(options.seeds) if seed not in done]:
                run(name, model, seeds, options)
    runs = pd.json_normalize(finished()).groupby(["case", "model"])
    shown = [
        f"{when}.{what}" for what in ("accuracy", "worst_group") for when in ("before", "after")
    ]
    means = runs.mean(numeric_only=True).filter(
        [*shown, "others_before", "others_after", "seconds"]
    )
    print(means.join(runs[["layers", "outcome"]].agg(", ".join)).round(3).to_string())


if __name__ == "__main__":
    main()
