"""Boxes, crops and the second look."""

import numpy as np
import pytest
import torch
from PIL import Image
from tiny_backbones import SIDE, save_vit

from dgw_interp.nn.backbones import Backbone
from dgw_interp.tokens.crops import boxes_of, cropped, second_look, stored_second_look


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return Backbone(save_vit(tmp_path_factory.mktemp("vit"), num_hidden_layers=1), 2 * SIDE)


def test_a_box_holds_its_mask_but_for_a_stray_cell():
    masks = torch.zeros(2, 12, 12)
    masks[0, 2:8, 5:12], masks[0, 11, 0], masks[1] = 1, 1, 1
    wanted = [[[1.75, 8.25], [4.75, 12]], [[0, 12], [0, 12]]]
    assert (12 * boxes_of(masks)).numpy() == pytest.approx(np.array(wanted), abs=1e-5)


@pytest.mark.parametrize("side", [7, 50])
def test_a_crop_is_pillows(side):
    image, (top, bottom, left, right) = torch.rand(1, 1, 30, 44), (3.5, 21, 0, 37.25)
    box = torch.tensor([[[top / 30, bottom / 30], [left / 44, right / 44]]])
    wanted = Image.fromarray(image[0, 0].numpy()).resize(
        (side, side), Image.Resampling.BILINEAR, (left, top, right, bottom)
    )
    assert cropped(image, box, side)[0, 0].numpy() == pytest.approx(np.array(wanted), abs=1e-4)


def test_the_second_look_reads_no_pixel_a_cell_away_from_its_mask(backbone):
    masks = torch.zeros(1, 8, 8)
    masks[0, 1:7, 1], masks[0, 6, 1:7] = 1, 1
    images = torch.rand(1, 3, 64, 64, requires_grad=True)
    second_look(backbone, images, masks.flatten(1)).square()[:, 0].sum().backward()
    read = images.grad[0].abs().sum(dim=0) > 0
    assert read[8:56, 8:16].all() and not read[:40, 24:].any()


def test_the_cache_gives_the_same_and_outlasts_a_change_in_the_last_digit(backbone, monkeypatch):
    images = torch.randint(256, (130, 3, 40, 56), dtype=torch.uint8)
    masks = (torch.rand(130, 64) * 3 - 2).clamp(min=0).mul(100).round() / 128
    found = stored_second_look(backbone, images.numpy(), masks, "float32")
    assert found.numpy() == pytest.approx(second_look(backbone, images / 255, masks), abs=0.03)
    monkeypatch.setattr(Backbone, "_run", lambda *_: pytest.fail("The backbone ran."))
    again = stored_second_look(backbone, images.numpy()[::-1], masks.flip(0) * 1.000001, "float32")
    assert again.flip(0).numpy() == pytest.approx(found, abs=1e-4)


def test_hooks_see_only_the_first_look(backbone):
    calls, block = [], backbone.model.get_submodule(backbone.blocks[0])
    with block.register_forward_hook(lambda *_: calls.append(1)):
        second_look(backbone, torch.rand(1, 3, 64, 64), torch.ones(1, 64))
        backbone(torch.rand(1, 3, 64, 64))
    assert calls == [1] and not block._forward_hooks
