import copy
import shlex
from dataclasses import replace
from functools import cache

import cue_data as planted
import numpy as np
import pytest
import torch
from cue_data import Reader
from matplotlib.figure import Figure
from PIL import Image
from printed_text import faults
from safetensors.torch import load_file
from torch import nn

import dgw_interp as dgw
from dgw_interp.repairing import saving


@cache
def case():
    model, data = Reader(planted.stamp, 3.0, 1.0), planted.dataset(planted.stamp, count=120)
    return model, data, dgw.discover(model, data)


def accuracy(module, split):
    with torch.no_grad():
        return np.mean(module(torch.tensor(split.images) / 255).argmax(1).numpy() == split.labels)


@pytest.mark.parametrize(("layers", "done"), [("auto", "last"), ("all", "all")])
def test_the_file_gives_the_reported_accuracy_in_the_users_class(layers, done, tmp_path):
    model, data, found = case()
    weights = copy.deepcopy(model.state_dict())
    out = tmp_path / "fixed.safetensors"
    fixed = dgw.repair(model, data, found, layers=layers, steps=25, lr=0.3, out=out)
    own = Reader(planted.stamp)
    own.load_state_dict(load_file(out))
    assert (fixed.layers, fixed.outcome) == (done, "helped")
    assert accuracy(model, data.test) == fixed.before.accuracy < 0.65
    assert accuracy(own, data.test) == fixed.after.accuracy > 0.95
    assert not fixed.again.suspects
    assert all(torch.equal(value, weights[key]) for key, value in model.state_dict().items())
    with pytest.raises(dgw.DGWError, match="--force"):
        dgw.repair(model, data, found, out=out)


def test_the_file_keeps_the_keys_of_a_head_with_dropout(tmp_path):
    own = pytest.importorskip("timm").create_model("test_resnet", num_classes=2)
    own.fc = nn.Sequential(nn.Dropout(), own.fc)
    torch.save(own.state_dict(), tmp_path / "mine.pt")
    subject = dgw.wrap("timm:test_resnet", weights=tmp_path / "mine.pt", size=32)
    out = saving.write(copy.deepcopy(subject), ("a", "b"), tmp_path / "fixed.safetensors")
    torch.testing.assert_close(load_file(out), dict(own.state_dict()))


def test_a_model_with_no_suspect_is_left_alone(tmp_path):
    honest = Reader(planted.stamp, 0.0, 1.0)
    made = dgw.repair(honest, case()[1], out=tmp_path / "fixed.safetensors")
    assert (made.outcome, made.file, made.subject.module) == ("nothing to repair", None, honest)
    assert not list(tmp_path.iterdir())


def test_a_named_cue_that_is_still_followed_is_reported_though_it_is_no_suspect():
    model, data, found = case()
    made = dgw.repair(model, data, found)
    unchanged = replace(found)
    vars(unchanged)["cues"] = tuple(replace(cue, doubt="it may") for cue in found.cues)
    remarks = " ".join(replace(made, found=unchanged, again=unchanged).remarks)
    assert f"still follows {made.removed[0]}" in remarks
    assert "no cue is suspect" not in remarks


def test_bias_labels_are_used_if_there_are_any():
    parts = [
        planted.split(planted.tint, 300, share, seed) for seed, share in enumerate((0.9, 0.9, 0.5))
    ]
    made = dgw.repair(Reader(planted.tint, 3.0, 1.0), dgw.make_dataset(*parts))
    assert (made.source, made.found) == ("bias labels", None)
    assert made.before.worst_group < 0.3 < 0.9 < made.after.worst_group


def test_test_images_never_decide_and_validation_does(tmp_path):
    model, data, found = case()

    def reversed_in(part):
        split = data.split(part)
        return replace(
            data, **{part: replace(data.test, labels=1 - data.test.labels, name=split.name)}
        )

    on_test = dgw.repair(model, reversed_in("test"), found)
    assert (on_test.kept, on_test.outcome) == (True, "harmed")
    assert "did harm" in on_test.summary
    withheld = dgw.repair(model, reversed_in("validation"), found, out=tmp_path / "x.safetensors")
    assert (withheld.outcome, withheld.subject.module) == ("withheld", model)
    assert not list(tmp_path.iterdir())


def test_without_a_test_split_the_images_that_judge_find_no_cue():
    model, data, _ = case()
    made = dgw.repair(model, replace(data, validation_as_test=True))
    assert made.outcome == "helped" and made.before.images == len(data.test) // 2
    assert "also served" not in " ".join(made.remarks)


def test_a_named_cue_is_removed_beside_images_from_the_field():
    model, data, found = case()
    cue, tiny = found.suspects[0].id, replace(data, validation=data.validation.sample(6))
    made = dgw.repair(
        model, tiny, found, cues=cue, field=planted.split(planted.stamp, 40, 0.5, 8)[:2]
    )
    assert made.removed == (cue,)


class Memory(Reader):
    """Follows the stamp, and also knows these images by heart."""

    def __init__(self, split):
        super().__init__(planted.stamp, 3.0, 1.0)
        self.head, self.last = nn.Identity(), nn.Linear(3, 2)
        self.last.weight.data, self.last.bias.data[:] = torch.tensor([[0, 0, 0], [3, 0, 9.0]]), 0
        self.known = {
            i.tobytes(): 2.0 * k - 1 for i, k in zip(split.images, split.labels, strict=True)
        }

    def forward(self, images):
        keys = (image.numpy().tobytes() for image in images.mul(255).round().byte())
        known = torch.tensor([[float(self.known.get(key, 0))] for key in keys])
        return self.last(torch.cat([super().forward(images), known], 1))


def test_images_that_the_model_may_know_by_heart_do_not_condemn_a_repair():
    images, labels, _ = planted.split(planted.stamp, 800, 0.75, 0)
    data = dgw.make_dataset((images, labels))
    made = dgw.repair(Memory(dgw.as_split(images, labels)), data, cues="mark", steps=100)
    assert (made.before.accuracy, made.outcome, made.kept) == (1, "not judged", True)
    assert "by heart" in made.summary
    assert "has not seen" in made.caveats[0] and made.caveats[0] in made.remarks

    worse = replace(made.validation, new=np.where(made.validation.against, -1, made.validation.old))
    worse = replace(worse, control=None)
    assert (worse.judgement, replace(worse, seen=False).judgement) == ("not judged", "harmed")
    assert replace(worse, new=0 * worse.new).judgement == "harmed"


class Deployed(Reader):
    def forward(self, images):
        logits = super().forward(images)
        return (logits, logits[:, :1]) if self.training else logits.softmax(1)


def test_a_model_whose_outputs_differ_in_training_is_fine_tuned_like_any_other():
    _, data, found = case()
    plain, deployed = (
        dgw.repair(kind(planted.stamp, 3.0, 1.0), data, found, layers="all", steps=25, lr=0.3)
        for kind in (Reader, Deployed)
    )
    assert deployed.after.accuracy == plain.after.accuracy > 0.95


def test_classes_with_a_source_each_get_no_repair(cli, tmp_path):
    own = folder_of(("train", "validation", "test"), tmp_path)
    for file in list(tmp_path.glob("photos/*/2/*.png")):
        Image.open(file).save(file.with_suffix(".bmp"))
        file.unlink()
    ran = cli("repair", *own)
    assert ran.code == 3
    assert "No repair can be trusted" in ran.out
    assert not list(tmp_path.glob("*.safetensors"))


def test_the_file_brings_its_preprocessing_unless_another_is_given(tmp_path):
    network = nn.Sequential(nn.Flatten(), nn.Linear(36, 2))
    subject = dgw.wrap(network, size=6, mean=np.float32(0.5), std=0.25, grey=True)
    out = saving.write(subject, ("a", "b"), tmp_path / "fixed.safetensors")
    assert dgw.wrap(network, weights=out).preprocess == subject.preprocess
    assert dgw.wrap(network, weights=out, mean=0).preprocess == replace(
        subject.preprocess, mean=(0,)
    )
    assert dgw.wrap(network, weights=out, preprocess=torch.relu).preprocess is torch.relu


def test_names_of_cues_are_checked_and_the_figure_is_legible():
    model, data, found = case()
    with pytest.raises(dgw.DGWError, match="mark-1"):
        dgw.repair(model, data, found, cues="mrak-1")
    with pytest.raises(dgw.DGWError, match="--backbone"):
        dgw.repair(model, data, found, cues="background")
    figure = Figure()
    dgw.repair(model, data, found, cues=["mark-1"]).styled(width="column").plot(figure)
    assert faults(figure) == []


def test_a_model_is_not_made_to_forget_classes_that_the_data_lacks():
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
    with pytest.raises(dgw.DGWError, match=r"1 of the 3 classes.*fox"):
        dgw.repair(dgw.wrap(model, class_names=["dog", "fox", "cat"]), case()[1])


def test_cues_from_another_model_or_from_test_images_do_not_flatter_the_repair():
    model, data, found = case()
    assert dgw.repair(Reader(planted.stamp, 0.0, 1.0), data, found).outcome == "nothing to repair"
    peeked = replace(found, division=replace(found.division, proposing=data.test))
    assert "120 of the 120 test images" in dgw.repair(model, data, peeked).remarks[-1]


class Halved(nn.Module):
    """One logit, in half precision but for its batch normalisation."""

    def __init__(self):
        super().__init__()
        self.head, self.norm = nn.Linear(2, 1).bfloat16(), nn.BatchNorm1d(2)
        self.head.weight.data, self.head.bias.data[:] = torch.tensor([[-3, -1]]).bfloat16(), 0
        self.reader = Reader(planted.stamp)
        self.reader.head = nn.Identity()

    def forward(self, images):
        return self.head(self.norm(self.reader(images.float())).to(self.head.weight.dtype))


@pytest.mark.parametrize("layers", ["last", "all"])
def test_the_file_of_an_awkward_model_gives_the_reported_predictions(layers, tmp_path):
    data, own, out = case()[1], Halved().eval(), tmp_path / "fixed.safetensors"
    model = dgw.wrap(nn.DataParallel(Halved()), class_names=["dog", "cat"])
    made = dgw.repair(model, data, layers=layers, steps=25, lr=0.3, out=out)
    state = load_file(out)
    assert all(state[key].dtype == value.dtype for key, value in own.state_dict().items())
    own.load_state_dict(state)
    dogs = (own((torch.tensor(data.test.images) / 255).bfloat16())[:, 0] <= 0).numpy()
    assert np.mean(dogs == data.test.labels) == made.after.accuracy > 0.9
    with pytest.raises(dgw.DGWError, match="never changed"):
        dgw.repair(dgw.wrap(own, weights=out), data, out=out, force=True)


def folder_of(parts, root):
    """With classes that a folder and a table sort differently."""
    for part in parts:
        split = case()[1].split(part)
        for number, (image, label) in enumerate(zip(split.images, split.labels, strict=True)):
            (folder := root / "photos" / part / ("10", "2")[label]).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{number}.png")
    (root / "own.py").write_text(
        "from cue_data import Reader, stamp\ndef build():\n    return Reader(stamp, 3.0, 1.0)\n"
    )
    return "--model", "own.py:build", "--data", "photos"


def printed(ran):
    assert ran.code == 0, ran.err
    lines = (line for line in ran.out.splitlines() if line.startswith("  dgw-interp "))
    return [shlex.split(line)[1:] for line in lines]


def test_the_printed_commands_go_from_a_folder_to_a_repaired_file(cli, tmp_path):
    own = folder_of(("train", "validation", "test"), tmp_path)
    repair, compare = printed(cli("discover", *own))
    (made,) = cli(*repair, "--no-bias-labels", "--json").json["results"]
    assert made["removed"] == ["mark-1"]
    (scored,) = cli(*compare, "--weights", made["file"], "--json").json["results"]
    assert scored["accuracy"] == made["after"]["accuracy"] > 0.95
    assert scored["conflicting_accuracy"] == made["after"]["disagreeing"]
    assert cli(*repair, "--weights", made["file"], "--force").refused("never changed")


def test_repair_prints_the_command_that_exports_its_file(cli, tmp_path):
    own = folder_of(("train", "validation", "test"), tmp_path)
    ran = cli("repair", *own)
    assert "Worst class" in ran.out
    (export,) = printed(ran)
    (made,) = cli(*export, "--json").json["results"]
    assert tuple(made["input_size"]) == case()[1].test.images.shape[2:]


def test_images_that_only_test_are_searched_and_no_repair_is_offered(cli, tmp_path):
    own = folder_of(["train"], tmp_path)
    (tmp_path / "photos/train").rename(tmp_path / "photos/test")
    ran = cli("discover", *own, "--groups", 0)
    assert printed(ran) == []
    assert "follows a mark" in ran.out
