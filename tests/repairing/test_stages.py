"""Fine-tuning the last stages, and the crops that it learns from."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import dgw_interp as dgw
from dgw_interp.repairing import crops, examples
from dgw_interp.repairing.finetune import finetuned
from dgw_interp.repairing.frozen import FrozenPart

IMAGES = np.random.default_rng(0).integers(256, size=(12, 3, 32, 32), dtype=np.uint8)
LABELS = np.arange(12) % 2


def network(name):
    options = {"img_size": 32} if "vit" in name else {}
    return pytest.importorskip("timm").create_model(name, num_classes=2, **options).eval()


class Skipping(nn.Module):
    """Its head also reads the first stage, so the second's input is not all that it needs."""

    def __init__(self):
        super().__init__()
        self.one, self.two, self.head = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1), nn.Linear(4, 2)

    def forward(self, images):
        early = self.one(images)
        return self.head((self.two(early) + 5 * early).mean((2, 3)))


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "skipping"])
def test_an_image_that_comes_again_gets_the_same_logits_without_being_read(name):
    subject = dgw.wrap(Skipping() if name == "skipping" else network(name), size=32, mean=0, std=1)
    first, cut = (subject.module.get_submodule(subject.blocks[at].name) for at in (0, -1))
    frozen, read = FrozenPart(subject, first, cut, len(IMAGES)), []
    for rows in np.arange(12), np.array([7, 2, 5]):
        found = frozen.logits(rows, lambda rows=rows: read.append(rows) or IMAGES[rows])
        torch.testing.assert_close(
            found, subject.logits(subject.pixels(IMAGES[rows])), atol=0.01, rtol=0.02
        )
    assert len(read) == 1 + (name == "skipping")


def test_only_the_last_stages_change_and_they_learn():
    own = network("test_resnet")
    subject = dgw.wrap(own, size=32, mean=0, std=1)
    taught = examples.against(None, dgw.as_split(IMAGES, LABELS))
    fixed = finetuned(subject, taught, "stages", 60, 0.01, 0)
    old, new = own.state_dict(), fixed.module.state_dict()
    changed = [key for key in old if not torch.equal(old[key], new[key])]
    assert {key.partition(".")[0] for key in changed} == {"layer3", "layer4", "fc"}
    assert not any("running" in key for key in changed)
    assert all(weight.requires_grad for weight in fixed.module.parameters())
    assert (dgw.predict(fixed, IMAGES).predictions == LABELS).all()


def test_a_model_of_one_stage_is_refused_before_the_work():
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    with pytest.raises(dgw.DGWError, match="--layers last or all"):
        dgw.repair(
            model, dgw.make_dataset(*[(IMAGES + k, LABELS) for k in range(3)]), layers="stages"
        )


def test_one_crop_holds_the_whole_object_and_the_other_none_of_it():
    rng, masks = np.random.default_rng(0), torch.zeros(40, 12, 12)
    for mask in masks[2:]:
        (top, left), (height, width) = rng.integers(8, size=2), rng.integers(1, 6, size=2)
        mask[top : top + height, left : left + width] = 1
    masks[1] = 1
    near, apart = (crops.Crops.of(IMAGES[[0] * 40], f(masks)) for f in (crops.around, crops.beside))
    assert (0 not in near.rows, 1 not in apart.rows, len(near.rows), len(apart.rows)) == (
        1,
        1,
        39,
        39,
    )
    for boxes, share in (crops.around(masks), 1), (crops.beside(masks), 0):
        for mask, box in zip(masks[2:], 12 * boxes[2:].numpy(), strict=True):
            (left, top), (right, bottom) = np.floor(box[:2] + 1e-3), np.ceil(box[2:] - 1e-3)
            assert mask[int(top) : int(bottom), int(left) : int(right)].sum() == share * mask.sum()


def test_a_crop_is_the_one_that_pillow_makes():
    (found,) = crops.cropped(IMAGES[:1], torch.tensor([[0.25, 0.125, 0.75, 0.875]]))
    picture = Image.fromarray(IMAGES[0].transpose(1, 2, 0))
    expected = np.asarray(picture.resize((32, 32), Image.BILINEAR, (8, 4, 24, 28)))
    np.testing.assert_allclose(found.transpose(1, 2, 0), expected, atol=1.5)


def test_joined_examples_keep_each_image_with_its_target():
    first, second = (dgw.as_split(IMAGES[part], LABELS[part]) for part in (slice(7), slice(7, 12)))
    joined = examples.against(None, first) + examples.from_field(second)
    rows = np.array([9, 0, 11, 3, 7])
    assert (joined.images(rows, None) == IMAGES[rows]).all()
    assert (joined.targets[rows].argmax(1).numpy() == LABELS[rows]).all()
