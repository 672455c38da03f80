"""How often `audit --baseline` fails a model that is as good, and one that is worse.

    python benchmarks/gate.py REAL PHOTOS WORK

The folders are those of discover_real.py. In each trial, the baseline and the new model are linear
heads on a ResNet-18's features, trained by SGD with their own seeds. They are compared on the
set's test images, with the worst group cut to 100. A worse model also has a classifier of the bias
added to its logits, just strongly enough that the worst group loses 15 points.
"""

import argparse
from pathlib import Path

import numpy as np
import real_cases as real
import torch
from torch import nn

import dgw_interp as dgw
from dgw_interp.analysis.inputs import split_for
from dgw_interp.auditing.answers import Answers, Paired
from dgw_interp.auditing.gate.baseline import losses
from dgw_interp.auditing.groupings import by_labels
from dgw_interp.stats.logistic import balanced, fit_linear

SETS, TRIALS, IMAGES, LOSS = ("waterbirds-small", "celeba-blond"), 40, 100, 0.15


def trained(features: torch.Tensor, labels: torch.Tensor, seed: int) -> nn.Linear:
    """Five epochs with dropout. The seed sets the start, the batches and what is dropped."""
    torch.manual_seed(seed)
    head, weights = nn.Linear(features.shape[1], 2), 1 / torch.bincount(labels)
    batches = [rows for _ in range(5) for rows in torch.randperm(len(labels)).split(64)]
    optimiser = torch.optim.SGD(head.parameters(), 0.02, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    for rows in batches:
        optimiser.zero_grad()
        logits = head(nn.functional.dropout(features[rows], 0.2))
        nn.functional.cross_entropy(logits, labels[rows], weights).backward()
        optimiser.step()
        schedule.step()
    return head


def run(name: str, folder: Path, seeds: range) -> None:
    """Print one set's row."""
    options = {"size": real.SIDE, "mean": real.MEAN, "std": real.STD}
    subject = dgw.wrap(f"timm:{real.ARCHITECTURE}", weights=folder / "head.safetensors", **options)
    data = dgw.dataset(folder / "labels.csv")
    test, train = split_for(subject, data), split_for(subject, data.train)
    known, new = (torch.tensor(subject.output("features", one.source)) for one in (train, test))
    known, new = ((each - known.mean(0)) / (known.std(0) + 1e-6) for each in (known, new))
    labels, bias = torch.tensor(train.labels), torch.tensor(train.bias == train.aligned_bias[1])
    signs = 2 * test.labels - 1

    def margins(head: nn.Linear) -> np.ndarray:
        """Above 0 where it is right."""
        return head(new).diff()[:, 0].detach().numpy() * signs

    heads = np.array([margins(trained(known, labels, seed)) for seed in seeds])
    shortcut = margins(fit_linear(known, bias.long(), 2, weights=balanced(bias.long())))
    (grouping,) = by_labels(test, None)
    worst = min((rows for _, rows in grouping.filled()), key=lambda at: (heads[:, at] > 0).mean())

    def fails(before: np.ndarray, after: np.ndarray, rows: np.ndarray) -> bool:
        shared = {"keys": tuple(map(str, rows)), "groupings": (grouping.take(rows),)}
        patients = None if test.group_ids is None else test.group_ids[rows]
        now, then = (
            Answers(right=x[rows] > 0, patients=patients, **shared) for x in (after, before)
        )
        return bool(losses(Paired.of([now, then])).counted)

    def worsened(before: np.ndarray, after: np.ndarray, among: np.ndarray) -> np.ndarray:
        target = (before[among] > 0).mean() - LOSS
        tried = (after + weight * shortcut for weight in np.arange(0, 10, 0.005))
        return next(each for each in tried if (each[among] > 0).mean() <= target + 1e-9)

    rng, failed, changed = np.random.default_rng(0), np.zeros(3, int), []
    for before, after in zip(heads[:TRIALS], heads[TRIALS:], strict=True):
        drawn = rng.permutation(np.flatnonzero(worst))[:IMAGES]
        rows = np.concatenate([np.flatnonzero(~worst), drawn])
        models = after, worsened(before, after, drawn), worsened(before, after, worst)
        failed += [fails(before, each, rows) for each in models]
        changed.append(((before > 0) != (after > 0))[drawn].mean())
    accuracies = 100 * (heads[:, worst] > 0).mean(axis=1)
    spread = f"{accuracies.mean():.0f} ± {accuracies.std():.1f} of {worst.sum()}"
    print(f"| {name} | {spread} | {np.mean(changed):.0%} | {' | '.join(map(str, failed))} |")


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in ("real", "photos", "work"):
        parser.add_argument(folder, type=Path)
    parser.add_argument("--only", nargs="+", default=SETS)
    parser.add_argument("--seed", type=int, default=100, help="the limits were chosen on 0 to 79")
    options = parser.parse_args()
    cases = real.cases(options.real, options.photos)
    seeds = range(options.seed, options.seed + 2 * TRIALS)
    print(
        f"| Set | Worst group, % | Its answers that a seed changes | Failed of {TRIALS}: as good "
        "| 15 points lost on the 100 images | On the group that they are drawn from |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for name in options.only:
        run(name, real.prepared(name, cases[name], options.work), seeds)


if __name__ == "__main__":
    main()
