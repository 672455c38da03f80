"""Real image sets with and without a shortcut, and a ResNet-18 trained on each in two ways.

The models are trained here, with no code of the package but its logistic fit. `head` has a linear
head on ImageNet's features, and `tuned` has its last stage fine-tuned too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import dgw_interp as dgw
from dgw_interp.stats.logistic import balanced, fit_linear

ARCHITECTURE, SIDE, MODELS = "resnet18.a1_in1k", 168, ("head", "tuned")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HELD_OUT = ("brain-mri", "potato-leaves", "cats-dogs")
"""Sets on which no rule was designed."""


@dataclass(frozen=True)
class Case:
    """A table of `path`, `label`, `split` and perhaps `bias` and `group`."""

    rows: Callable[[], pd.DataFrame]
    confounded: bool = False
    models: tuple[str, ...] = MODELS


def cases(real: Path, photos: Path) -> dict[str, Case]:
    """Every case by name. `real` has a folder for each set, with its `labels.csv`."""

    def table(name: str, file: str = "labels.csv") -> pd.DataFrame:
        rows = pd.read_csv(real / name / file)
        return rows.assign(path=[str(real / name / path) for path in rows.path])

    def folders(*names: str, most: int = 300) -> pd.DataFrame:
        found = [sorted((photos / name).iterdir())[:most] for name in names]
        paths = [path for some in found for path in some]
        labels = [path.parent.name for path in paths]
        return _divided(pd.DataFrame({"path": map(str, paths), "label": labels}))

    def bar() -> pd.DataFrame:
        paths = sorted(photos.glob("bar/*/*.jpg"))
        labels, splits = [p.stem.rpartition("_")[0] for p in paths], [p.parent.name for p in paths]
        rows = pd.DataFrame({"path": map(str, paths), "label": labels, "split": splits})
        train = rows[rows.split == "train"].sample(1200, random_state=0)
        train["split"] = ["val"] * 200 + ["train"] * 1000
        return pd.concat([train, rows[rows.split == "test"]])

    def only(name: str, *classes: str) -> pd.DataFrame:
        return (rows := table(name))[rows.label.isin(classes)]

    def even(name: str) -> pd.DataFrame:
        cells = table(name).groupby(["label", "bias"])
        return _divided(cells.sample(min(cells.size().min(), 200), random_state=0))

    def web() -> pd.DataFrame:
        rows = table("covid-cxr").query("bias == 'web'")
        return _divided(rows.groupby("label").sample(89, random_state=0))

    cats, dogs = ("breeds/Birman", "breeds/Ragdoll"), ("breeds/beagle", "breeds/basset_hound")
    scenes = "scenes/forest", "scenes/sea", "scenes/street"
    fruit = "Lemon", "Lime", "Orange", "Granny-Smith", "Pink-Lady", "Golden-Delicious"
    peppers = "Green-Bell-Pepper", "Orange-Bell-Pepper", "Red-Bell-Pepper"
    known = ("covid-cxr", "corn-leaves", "ham-device", "celeba-blond", "waterbirds-small")
    head = MODELS[:1]
    return {name: Case(lambda name=name: table(name), True) for name in known} | {
        "bar": Case(bar, True),
        "flowers": Case(lambda: table("flowers")),
        "daisies-sunflowers": Case(lambda: only("flowers", "daisy", "sunflowers"), models=head),
        "grocery": Case(lambda: table("grocery")),
        "fruit": Case(lambda: only("grocery", *fruit), models=head),
        "peppers": Case(lambda: _divided(only("grocery", *peppers), 0), models=head),
        "breeds": Case(lambda: folders(*cats, *dogs)),
        "scenes": Case(lambda: folders(*scenes, most=250)),
        "forest-sea": Case(lambda: folders(*scenes[:2]), models=head),
        "waterbirds-balanced": Case(lambda: even("waterbirds")),
        "celeba-balanced": Case(lambda: even("celeba-blond")),
        "ham-balanced": Case(lambda: even("ham-device")),
        "corn-field": Case(lambda: _divided(table("corn-leaves", "field.csv"))),
        "covid-web": Case(web, models=head),
        **{name: Case(lambda name=name: table(name), models=head) for name in HELD_OUT},
    }


def _divided(rows: pd.DataFrame, test: float = 0.1) -> pd.DataFrame:
    """With splits drawn anew, and each group in one."""
    units = pd.factorize(rows["group" if "group" in rows else "path"])[0]
    draws = np.random.default_rng(0).random(units.max() + 1)[units]
    return rows.assign(
        split=np.select([draws < test, draws < test + 0.2], ["test", "val"], "train")
    )


def prepared(name: str, case: Case, work: Path) -> Path:
    """A folder with the case's `labels.csv`, `blind.csv` and each model's weights."""
    folder = work / name
    if not (folder / "blind.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rows = case.rows()
        _train(rows[rows.split == "train"], case.models, folder)
        rows.to_csv(folder / "labels.csv", index=False)
        blind = rows[rows.split != "test"].drop(columns="bias", errors="ignore")
        blind.to_csv(folder / "blind.csv", index=False)
    return folder


def subject(folder: Path, model: str) -> dgw.Subject:
    """One of the models of a prepared case."""
    weights = folder / f"{model}.safetensors"
    return dgw.wrap(f"timm:{ARCHITECTURE}", weights=weights, size=SIDE, mean=MEAN, std=STD)


def _train(rows: pd.DataFrame, models: tuple[str, ...], folder: Path) -> None:
    torch.manual_seed(0)
    codes, names = pd.factorize(rows.label, sort=True)
    labels, notes = torch.tensor(codes), {"class_names": names.to_series().to_json(orient="values")}
    net = timm.create_model(ARCHITECTURE, pretrained=True, num_classes=len(names)).eval()
    frozen = nn.Sequential(*list(net.children())[:7]).to(memory_format=torch.channels_last)
    quick = torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported())
    with torch.no_grad(), quick:
        parts = np.array_split(rows.path.to_numpy(), -(-len(rows) // 16))
        maps = torch.cat([frozen(torch.stack(list(map(_pixels, part)))) for part in parts])
        features = torch.cat([net.layer4(part).mean((2, 3)) for part in maps.split(32)]).float()
    net.fc = fit_linear(features, labels, len(names), weights=balanced(labels))
    for model in models:
        if model == "tuned":
            _tune(nn.Sequential(net.layer4, net.global_pool, net.fc), maps, labels, quick)
        state = {key: value.contiguous() for key, value in net.state_dict().items()}
        save_file(state, folder / f"{model}.safetensors", notes)


def _tune(
    last: nn.Module,
    maps: torch.Tensor,
    labels: torch.Tensor,
    quick: torch.autocast,
    epochs: int = 3,
) -> None:
    """From a new head, with batch norm's statistics frozen."""
    last[-1].reset_parameters()
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(labels)).split(32)]
    optimiser = torch.optim.AdamW(last.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, len(batches))
    for rows in batches:
        optimiser.zero_grad()
        with quick:
            loss = nn.functional.cross_entropy(last(maps[rows]), labels[rows])
        loss.backward()
        optimiser.step()
        schedule.step()


def _pixels(path: str) -> torch.Tensor:
    picture = Image.open(path).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    values = (np.asarray(picture) / 255 - MEAN) / STD
    return torch.from_numpy(values).float().permute(2, 0, 1)
