"""`wrong_labels` and cleanlab's Datalab on real sets with flipped labels, given the same features.

    pip install "cleanlab[datalab]"
    python benchmarks/wrong_labels.py SETS

SETS has a folder for each set, with a `labels.csv` (docs/real-sets.md). Both tools get the DINOv2
features of its training images and no bias labels. Ours also reads the images' edges and files.
Labels are flipped to any other class, or to the class whose mean features are nearest.

Datalab runs on its own nearest neighbours, and on the out-of-sample probabilities of logistic
regression at each of four penalties. `tuned` takes the penalty with the best held-out likelihood.
`oracle` is the best of all five and of two label scores, chosen by looking at the flips.
A JSON line gives the means over seeds for each set, kind of flip and rate.
"""

import argparse
import contextlib
import io
import json
import warnings
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from cleanlab import Datalab
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import normalize

import dgw_interp as dgw
from dgw_interp.checking import labels as checking
from dgw_interp.nn.backbones import Backbone
from dgw_interp.tokens.cache import cached_tokens

SETS = ("flowers", "corn-leaves", "waterbirds")
STRENGTHS = (0.3, 3, 30, 300)


def flipped(truth: np.ndarray, unit: np.ndarray, kind: str, rate: float, seed: int) -> np.ndarray:
    """The labels, with that share of them changed."""
    rng, count = np.random.default_rng([seed, round(100 * rate)]), truth.max() + 1
    means = normalize([unit[truth == label].mean(axis=0) for label in range(count)])
    nearest = (means @ means.T - 3 * np.eye(count)).argmax(axis=1)[truth]
    other = nearest if kind == "nearest" else (truth + rng.integers(1, count, len(truth))) % count
    return np.where(rng.permutation(len(truth)) < rate * len(truth), other, truth)


def datalab(labels: np.ndarray, **given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which labels it flags, and its doubt of each."""
    options = {"clean_learning_kwargs": {"find_label_issues_kwargs": {"n_jobs": 1}}}
    with contextlib.redirect_stdout(io.StringIO()):
        lab = Datalab({"label": labels}, label_name="label")
        lab.find_issues(**given, issue_types={"label": options})
    issues = lab.get_issues("label")
    return issues.is_label_issue.to_numpy(), -issues.label_score.to_numpy()


def trial(
    split: dgw.Split, features: np.ndarray, labels: np.ndarray, conflicts: np.ndarray
) -> dict:
    """Every tool's average precision, and what it flags."""
    wrong, unit = labels != split.labels, normalize(features - features.mean(axis=0))
    ours = dgw.wrong_labels(replace(split, labels=labels), features)
    places, rows = np.full(len(split), len(split)), np.arange(len(split))
    places[ours.ranking] = np.arange(len(ours.ranking))
    found = {"ours": (np.isin(rows, [one.row for one in ours.suspects]), -places)}
    found["ours, rare"] = np.isin(rows, [one.row for one in ours.rare]), -places
    found["neighbours"], losses, margins = datalab(labels, features=unit), {}, {}
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for strength in STRENGTHS:
        model, name = LogisticRegression(C=strength, max_iter=1000), f"C={strength}"
        chances = cross_val_predict(model, unit, labels, cv=folds, method="predict_proba")
        found[name], losses[name] = datalab(labels, pred_probs=chances), log_loss(labels, chances)
        margins[name] = -get_label_quality_scores(labels, chances, method="normalized_margin")
    found["tuned"] = found[min(losses, key=losses.get)]
    found["ours, as many as tuned"] = places < found["tuned"][0].sum(), -places
    scores = {}
    for name, (flags, doubts) in found.items():
        scores[name, "flagged"], scores[name, "flips"] = flags.sum(), (flags & wrong).sum()
        scores[name, "conflicting"] = (flags & conflicts & ~wrong).sum()
        if wrong.any():
            scores[name, "ap"] = average_precision_score(wrong, doubts)
    for name, doubts in margins.items() if wrong.any() else ():
        scores[f"{name}, margin", "ap"] = average_precision_score(wrong, doubts)
    return scores


def summary(trials: list[dict]) -> dict:
    """The means over seeds."""
    means = pd.DataFrame(trials).mean()
    table = pd.Series(means.to_numpy(), pd.MultiIndex.from_tuples(means.index)).unstack().round(3)
    theirs = table[~table.index.str.startswith(("ours", "tuned"))]
    shown = table.loc[
        ["ours", "ours, rare", "tuned", "neighbours", "ours, as many as tuned"]
    ].to_dict("index")
    shown["oracle"] = {"ap": theirs.ap.max()} if "ap" in theirs else {}
    return shown | {"fewest_conflicting": theirs.conflicting.min()}


def main() -> None:
    """Run the sets that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--only", nargs="+", default=SETS, help="the names of the sets to run")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    backbone = Backbone()
    for name in options.only:
        known = dgw.dataset(options.sets / name / "labels.csv").train
        split = known.with_bias(values=None)
        conflicts = np.zeros(len(split), bool) if known.bias is None else known.conflicting
        features = cached_tokens(backbone, split.source, patches=False).read("pooled").numpy()
        unit = normalize(features - features.mean(axis=0))
        runs = [("any", 0), ("any", 0.05), ("any", 0.1)]
        runs += [("nearest", 0.05)] * (len(split.class_names) > 2)
        # No label changes the pixels, so they are measured once.
        with patch.object(checking, "_cues", return_value=list(checking._cues(split))):
            for kind, rate in runs:
                seeds = range(options.seeds if rate else 1)
                sets = (flipped(split.labels, unit, kind, rate, seed) for seed in seeds)
                found = summary([trial(split, features, labels, conflicts) for labels in sets])
                about = {"set": name, "images": len(split), "conflicting": int(conflicts.sum())}
                print(json.dumps(about | {"flips": kind, "rate": rate} | found), flush=True)


if __name__ == "__main__":
    main()
