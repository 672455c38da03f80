"""Whether `discover` finds the known confounds of real image sets, and keeps quiet on others.

    python benchmarks/discover_real.py REAL PHOTOS WORK

REAL holds a folder for each of the sets in docs/real-sets.md, and PHOTOS holds `bar/`, `breeds/`
and `scenes/`. The models and `results.jsonl` go in WORK, so a stopped run goes on where it was.
`--only` picks cases, and `--table` prints the results and runs nothing.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import real_cases as real
from sklearn.metrics import balanced_accuracy_score

import dgw_interp as dgw
from dgw_interp.discovery import finding
from dgw_interp.discovery.result import Discovery
from dgw_interp.discovery.settings import Settings

KNOWN = {
    "covid-cxr": ("frame", "zoom", "a flat black"),
    "corn-leaves": ("a flat black",),
    "ham-device": ("colour",),
    "celeba-blond": ("concept-sex",),
    "waterbirds-small": ("background", "concept-place"),
    "bar": ("background", "concept-place"),
}
"""The ids, or the first words, of the suspects that describe each set's confound."""


def is_known(name: str, cue: dict) -> bool:
    """Whether a cue is a suspect that describes the set's confound."""
    wanted = KNOWN.get(name, ())
    return cue["suspect"] and (cue["id"] in wanted or cue["description"].startswith(wanted))


def agreement(name: str, found: Discovery, folder: Path, subject: dgw.Subject) -> float | None:
    """The balanced accuracy with which the known suspect's groups give the test bias labels."""
    cue = next((cue for cue in found.cues if is_known(name, cue.to_dict())), None)
    if cue is None or "bias" not in (folder / "labels.csv").read_text().partition("\n")[0]:
        return None
    (test,) = finding.splits_for(subject, dgw.dataset(folder / "labels.csv"), "test")
    test, read = test.sample(200), found.candidates[cue.id]
    guesses = np.concatenate(
        [read.detector.guess(piece) for piece in found.search.locator_for([read]).pieces(test)]
    )
    score = balanced_accuracy_score(test.bias, guesses == guesses[0])
    return max(score, 1 - score)


def run(name: str, folder: Path, models: list[str], seed: int, results: Path) -> None:
    """`discover` with its defaults. Its first half needs no model, and is shared."""
    data, search = dgw.dataset(folder / "blind.csv"), None
    for model in models:
        subject = real.subject(folder, model)
        splits = finding.splits_for(subject, data, "train")
        search = search or finding.searched(splits, subject, Settings(seed=seed))
        found = finding.tested(*search, data, subject)
        row = {"case": name, "model": model} | found.to_dict()
        row["agreement"] = None if seed else agreement(name, found, folder, subject)
        with results.open("a") as file:
            print(json.dumps(row), file=file)
        print(name, model, seed, found.summary, flush=True)


def table(rows: list[dict]) -> None:
    """Print a row for each confounded set, and the cases without a shortcut that have a suspect."""
    print("| Set | Fitted head | Fine-tuned | Suspects in the first run | Agreement |")
    print("|---|--:|--:|---|--:|")
    for name in KNOWN:
        own = [row for row in rows if row["case"] == name]
        found = [
            [
                any(is_known(name, cue) for cue in row["cues"])
                for row in own
                if row["model"] == model
            ]
            for model in real.MODELS
        ]
        counts = " | ".join(f"{sum(runs)} of {len(runs)}" for runs in found)
        suspects = [cue["description"] for row in own[:1] for cue in row["cues"] if cue["suspect"]]
        agreed = next((f"{row['agreement']:.0%}" for row in own if row["agreement"]), "")
        print(f"| {name} | {counts} | {'; '.join(suspects)} | {agreed} |")
    clean = [row for row in rows if row["case"] not in (*KNOWN, *real.HELD_OUT)]
    alarms = [row for row in clean if any(cue["suspect"] for cue in row["cues"])]
    print(f"\nCases without a shortcut that have a suspect: {len(alarms)} of {len(clean)}")
    for row in alarms + [row for row in rows if row["case"] in real.HELD_OUT]:
        print(row["case"], row["model"], row["summary"])


def main() -> None:
    """Run what the results lack, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in ("real", "photos", "work"):
        parser.add_argument(folder, type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--seeds", type=int, default=5, help="for each confounded set")
    parser.add_argument("--table", action="store_true")
    options = parser.parse_args()
    results = options.work / "results.jsonl"

    def finished() -> list[dict]:
        return list(map(json.loads, results.read_text().splitlines())) if results.exists() else []

    cases = real.cases(options.real, options.photos)
    for seed in range(0 if options.table else options.seeds):
        for name in options.only or cases:
            done = [
                row["model"] for row in finished() if (row["case"], row["seed"]) == (name, seed)
            ]
            todo = [model for model in cases[name].models if model not in done]
            if todo and (cases[name].confounded or not seed):
                run(name, real.prepared(name, cases[name], options.work), todo, seed, results)
    table(finished())


if __name__ == "__main__":
    main()
