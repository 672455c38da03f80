"""`data check` and cleanlab's Datalab on real image sets, each with its defaults.

    python -m venv cleanlab-env && cleanlab-env/bin/pip install "cleanlab[datalab]" cleanvision
    python benchmarks/data_check.py SETS --cleanlab cleanlab-env/bin/python --controls 5

SETS has a folder for each set, with a `blind.csv` (docs/real-sets.md). Both tools seek confounds
in its training rows. A JSON line is printed for each set. Times are CPU seconds, from a cold cache.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd


def rows_of(table: Path) -> pd.DataFrame:
    """A set's rows, with absolute paths."""
    rows = pd.read_csv(table)
    return rows.assign(path=[str(table.parent.absolute() / path) for path in rows.path])


def datalab(table: Path) -> dict:
    """What cleanlab finds. This runs in cleanlab's own environment."""
    import cleanlab
    import datasets

    rows, start = rows_of(table), sum(os.times()[:4])
    rows = rows[rows.split == "train"] if "split" in rows else rows
    images = datasets.Dataset.from_dict({"image": list(rows.path), "label": list(rows.label)})
    lab = cleanlab.Datalab(
        images.cast_column("image", datasets.Image()), label_name="label", image_key="image"
    )
    with contextlib.redirect_stdout(sys.stderr):
        lab.find_issues()
    found = lab.get_info("spurious_correlations")
    scores = found["correlations_df"].set_index("property").score.sort_values().round(2)
    issues = lab.get_issue_summary().query("num_issues > 0")
    return {
        "version": cleanlab.__version__,
        "flagged": found["correlations_df"]
        .query(f"score < {found['threshold']}")
        .property.tolist(),
        "scores": scores.head(3).to_dict(),
        "image_issues": dict(zip(issues.issue_type, map(int, issues.num_issues), strict=True)),
        "seconds": round(sum(os.times()[:4]) - start, 1),
    }


def ours(table: Path, controls: int) -> dict:
    """What `check_data` finds, and in how many runs of each control it finds a confound."""
    import dgw_interp as dgw
    from dgw_interp.views.scoring import score_views

    start = time.process_time()
    result = dgw.check_data(table, backbone="none")
    found = {
        "images": result.images,
        "tested": result.scores.images,
        "seconds": round(time.process_time() - start, 1),
        "confounds": {x.view + "?" * x.may_be_class: x.strength for x in result.confounds},
        "strongest": {x.view: x.strength for x in result.views[:2]},
        "summary": result.summary,
        **result.copy_counts,
    }
    if not controls:
        return found
    sample, runs = replace(result.sample, source=result.sample.images), []
    for seed in range(1, controls + 1):
        again = dgw.check_data(dgw.dataset(table, seed=seed), seed=seed, backbone="none")
        shuffled = replace(sample, labels=np.random.default_rng(seed).permutation(sample.labels))
        part = sample.sample(round(0.8 * len(sample)), seed)
        flagged = (any(x.flagged for x in score_views(one).views) for one in (part, shuffled))
        runs.append([again.to_frame().equals(result.to_frame()), *flagged])
    names = "same_with_another_seed", "flagged_on_80_percent", "flagged_when_shuffled"
    return found | dict(zip(names, np.sum(runs, axis=0).tolist(), strict=True))


def balanced(table: Path, folder: Path) -> Path | None:
    """A table with as many images for each class and bias value, if each pair has 20 or more."""
    if not table.exists() or "bias" not in (rows := rows_of(table)):
        return None
    if (fewest := pd.crosstab(rows.label, rows.bias).min(axis=None)) < 20:
        return None
    even = rows.groupby(["label", "bias"]).sample(min(fewest, 250), random_state=0)
    path = folder / f"{table.parent.name}-balanced.csv"
    even.drop(columns=["bias", "split"]).to_csv(path, index=False)
    return path


def main() -> None:
    """Run the sets that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--only", nargs="+", help="the names of the sets to run")
    parser.add_argument("--cleanlab", help="a Python that has cleanlab")
    parser.add_argument("--controls", type=int, default=0, help="the runs of each control")
    parser.add_argument("--datalab", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.datalab:
        print(json.dumps(datalab(options.sets)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DGW_INTERP_CACHE"] = scratch
        for blind in sorted(options.sets.glob("*/blind.csv")):
            name = blind.parent.name
            if options.only and name not in options.only:
                continue
            even = balanced(blind.with_name("labels.csv"), Path(scratch))
            for title, table in {name: blind, f"{name}, balanced": even}.items():
                if table is None:
                    continue
                found = {"set": title, **ours(table, options.controls * (table == blind))}
                if options.cleanlab:
                    command = [options.cleanlab, __file__, str(table), "--datalab"]
                    ran = subprocess.run(command, check=True, stdout=subprocess.PIPE)
                    found["cleanlab"] = json.loads(ran.stdout)
                print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
