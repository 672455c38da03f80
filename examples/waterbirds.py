"""Make what the tutorial practises on: a sample of Waterbirds, and a ResNet-18 trained on it.

    python examples/waterbirds.py

It writes `birds/<split>/<class>/`, the weights `birds.pt`, and `backgrounds.csv`, which labels the
background of each test image. Waterbirds (Sagawa et al. 2020) is for non-commercial research.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from sklearn.linear_model import LogisticRegression
from torchvision import datasets, transforms

import dgw_interp as dgw

validation = transforms.Compose(
    [
        transforms.Resize(192),
        transforms.CenterCrop(168),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def shuffled(split: dgw.Split) -> pd.DataFrame:
    """Each image's file, class and background, in a seeded order."""
    columns = {
        "file": split.paths,
        "label": np.array(split.class_names)[split.labels],
        "bias": np.array(split.bias_names)[split.bias],
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=0)


def copy_sample(data: dgw.Dataset, each: int = 700, tested: int = 160) -> None:
    """Validation images share the training bias. Test images show each bird on both backgrounds."""
    biased = shuffled(data.train).groupby("label").head(each)
    biased["split"] = np.where(biased.groupby("label").cumcount() < each // 7, "val", "train")
    test = shuffled(data.test).groupby(["label", "bias"]).head(tested).assign(split="test")
    rows = pd.concat([biased, test], ignore_index=True)
    rows["path"] = [f"birds/{row.split}/{row.label}/{row.Index}.jpg" for row in rows.itertuples()]
    for file, path in zip(rows.file, rows.path, strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, path)
    listed = rows.loc[rows.split == "test", ["path", "label", "split", "bias"]]
    listed.to_csv("backgrounds.csv", index=False)


@torch.no_grad()
def fit_head(network: torch.nn.Module) -> None:
    """Give an ImageNet network a new last layer for the two classes, and save its weights."""
    images = datasets.ImageFolder("birds/train", validation)
    network.eval().reset_classifier(0)
    features = torch.cat([network(batch) for batch, _ in torch.utils.data.DataLoader(images, 32)])
    fitted = LogisticRegression(C=0.1, max_iter=1000).fit(features, images.targets)
    network.reset_classifier(2)
    halves = torch.tensor([[-0.5], [0.5]])
    network.fc.weight.copy_(halves * torch.from_numpy(fitted.coef_))
    network.fc.bias.copy_(halves[:, 0] * fitted.intercept_[0])
    torch.save(network.state_dict(), "birds.pt")


if __name__ == "__main__":
    copy_sample(dgw.dataset("waterbirds"))
    fit_head(timm.create_model("resnet18.a1_in1k", pretrained=True))
