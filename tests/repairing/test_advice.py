"""What `repair` says where it cannot help."""

from dataclasses import replace

import pytest
import torch
from tiny_backbones import save_vit, squares
from torch import nn

import dgw_interp as dgw


class GroundOnly(nn.Module):
    """Its one feature is the darkest pixel, so no last layer can read the square."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(1, 2)
        self.head.load_state_dict(
            {"weight": torch.tensor([[-20.0], [20.0]]), "bias": torch.tensor([2.4, -2.4])}
        )

    def forward(self, images):
        return self.head(images.amin((1, 2, 3))[:, None])


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return save_vit(tmp_path_factory.mktemp("vit"), num_hidden_layers=1)


def advice(vit, conflict=0.5, shuffled=False, **options):
    train, validation = squares(120, 0.1, 0), squares(80, conflict, 1)
    if shuffled:  # The squares of these images say nothing of their class.
        labels, bias = validation.bias[::-1], validation.bias
        validation = dgw.as_split(validation.images, labels=labels, bias=bias, aligned_bias=[0, 1])
    data = dgw.make_dataset(train, validation, replace(squares(80, 0.5, 2), name="test"))
    made = dgw.repair(GroundOnly(), data, layers="last", backbone=vit, **options)
    assert made.outcome != "helped"
    return made.advice


def test_it_counts_the_images_to_collect(vit):
    train = squares(120, 0.1, 0)
    (collect,) = advice(vit, try_dgw=False)
    for label in (0, 1):
        rare = sum((train.labels == label) & (train.bias != label))
        assert f"100 of “{label}” (training has {rare})" in collect


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "Patch DGW does better"),
        ({"shuffled": True}, "Patch DGW does not clearly do better"),
        ({"conflict": 0.02}, "cannot be told"),
    ],
)
def test_patch_dgw_is_recommended_only_where_validation_shows_a_gain(vit, options, said):
    assert said in advice(vit, **options)[-1]
