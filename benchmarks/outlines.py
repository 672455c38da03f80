"""How well patch DGW's outlines match true masks, and whether they pass the checks.

    python benchmarks/outlines.py DATA [--seeds 0 1 2] [--checks N] [--work DIR]

DATA holds breeds/ and scenes/ (class folders), and pets/labels.csv (path,label,mask) with the
trimaps of three other breeds. The outlines' settings were chosen on the pets' validation split.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import dgw_interp as dgw
from dgw_interp.data import Dataset
from dgw_interp.models.base import Subject
from dgw_interp.stats.maps import enlarge

OBJECT, BORDER, PAIRS = 1, 3, 20


def trained(data: Dataset, seed: int, work: Path) -> Subject:
    """Patch DGW with its defaults. One that `work` holds is used again."""
    file = work / f"{data.name}-s{seed}.safetensors"
    if not file.exists():
        dgw.train(dgw.configure("dgw", data, tokens="patch", seed=seed), data, file)
    return dgw.load(file)


def iou(mask: np.ndarray, trimap: np.ndarray) -> float:
    """Of the mask above 1/2 with the animal, leaving out the trimap's border."""
    found, true, counts = mask > 0.5, trimap == OBJECT, trimap != BORDER
    return (found & true).sum() / ((found | true) & counts).sum()


def side_by_side(first: Image.Image, second: Image.Image, how: Image.Resampling) -> np.ndarray:
    """Two pictures as one, each 224 pixels a side."""
    return np.hstack([np.asarray(each.resize((224, 224), how)) for each in (first, second)])


def overlaps(root: Path, seeds: list[int], work: Path) -> dict[str, list[float]]:
    """The mean IoU on the pets' test images, for models trained on other breeds."""
    table = root / "pets" / "labels.csv"
    test, named = dgw.dataset(table).test, pd.read_csv(table, index_col="path")["mask"]
    trimaps = [Image.open(table.parent / named[file]) for file in test.files]
    test = test.take(kept := np.flatnonzero([(np.asarray(x) == OBJECT).any() for x in trimaps]))
    trimaps, pictures = [trimaps[at] for at in kept], [*map(Image.open, test.paths)]
    pairs = np.random.default_rng(0).permutation(len(test))[: 2 * PAIRS].reshape(-1, 2)
    doubles = [
        side_by_side(*(pictures[at].convert("RGB") for at in pair), Image.Resampling.BILINEAR)
        for pair in pairs
    ]
    truths = [side_by_side(*(trimaps[at] for at in p), Image.Resampling.NEAREST) for p in pairs]
    print(f"{len(test)} test images, and {len(pairs)} pairs of them")
    scores = defaultdict(list)
    for seed in seeds:
        model = trained(dgw.dataset(root / "breeds"), seed, work)
        true = [*map(np.asarray, trimaps)]
        cells = model.output("attention", test.source)[:, 0]
        blocks = [iou(enlarge(x > 0, t.shape), t) for x, t in zip(cells, true, strict=True)]
        sharp = [*map(iou, model.outline(list(test.paths)), true)]
        halves = [
            min(map(iou, np.hsplit(mask, 2), np.hsplit(trimap, 2)))
            for mask, trimap in zip(model.outline(doubles), truths, strict=True)
        ]
        scores["Cells that are read at all"].append(np.mean(blocks))
        scores["Outlines"].append(np.mean(sharp))
        scores["Outlines, 5th percentile of images"].append(np.percentile(sharp, 5))
        scores["Outlines, the worse animal of a pair"].append(np.mean(halves))
    return scores


def checked(root: Path, seeds: list[int], work: Path, count: int) -> dict[str, list[float]]:
    """Each check's value and control, on test images of pets on scenes."""
    planted = {"plant": "background", "scenes": root / "scenes", "conflict": 5}
    data = dgw.dataset(root / "pets" / "labels.csv", mask_column="mask", **planted)
    scores = defaultdict(list)
    for seed in seeds:
        checks = dgw.masks(trained(data, seed, work), data.test.sample(count)).checks
        for branch in checks.branches:
            print(f"Seed {seed}: the {branch} mask {checks.tally(branch)}", flush=True)
            found = {name: each[branch] for name, each in checks.items()}
            for name, one in (found | dict(found["use"].parts)).items():
                for part in ("value", "control"):
                    if (number := getattr(one, part)) is not None:
                        scores[f"{branch} mask, {name}, {part}"].append(number)
    return scores


def main() -> None:
    """Print each score's mean and standard deviation over the seeds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--checks", type=int, metavar="N", help="run the checks on N images")
    parser.add_argument("--work", type=Path, help="a folder that keeps the checkpoints")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        given = options.data, options.seeds, options.work or Path(scratch)
        scores = checked(*given, options.checks) if options.checks else overlaps(*given)
    for label, values in scores.items():
        spread = f" ± {np.std(values, ddof=1):.3f}" if values[1:] else ""
        print(f"{label:44} {np.mean(values):.3f}{spread}   {np.round(values, 3)}")


if __name__ == "__main__":
    main()
