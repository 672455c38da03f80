"""Every analysis, by name. The command line, the audit and studies all read this list."""

import re
from typing import TYPE_CHECKING, Literal

from dgw_interp.analysis.entry import Analysis, Option, resolved
from dgw_interp.errors import DGWError, unknown
from dgw_interp.plugins import load_plugins

if TYPE_CHECKING:
    from dgw_interp.data import Split
    from dgw_interp.models.base import Subject

_BRANCH = Literal["intrinsic", "bias"]
_CHECKS = Option(
    Literal["alignment", "shift", "selectivity", "use", "deletion", "randomisation"],
    "The checks to run, by default all.",
    several=True,
)
_PICTURED = 2000


def _cannot_swap(subject: "Subject", split: "Split") -> str | None:
    if "bias" not in subject.branches:
        return "It needs intrinsic and bias features, as LFA and DGW have."
    try:
        subject.collect(lambda x: subject.classify(subject.features(x)), split.source[:1])
    except DGWError as error:
        return str(error)
    return None


def _discovers_unasked(subject: "Subject", split: "Split") -> str | None:
    return resolved("dgw_interp.auditing.discovery:unasked")(split)


BUILT_IN = (
    Analysis(
        name="discover",
        title="Cues that it follows",
        about="Cues that go with a class, each moved into images of other classes. Pull is how "
        "often the prediction follows, beyond a control edit. It needs no bias labels.",
        function="dgw_interp.discovery.finding:discover",
        command="dgw_interp.cli.discover",
        options={"backbone": Option(str, "The vision transformer that locates objects, or none.")},
        split="train",
        unasked=_discovers_unasked,
        verdict="dgw_interp.auditing.discovery:verdict",
    ),
    Analysis(
        name="eval",
        title="Accuracy by group",
        summary="Accuracy, sensitivity, specificity and ROC area, by group and in the field.",
        about="A model that uses the bias does well on the aligned groups and badly on the rest.",
        function="dgw_interp.analysis.scores.evaluation:evaluate",
        takes_field=True,
        shows_images=False,
    ),
    Analysis(
        name="predict",
        title="Predictions",
        about="Each image's predicted class, and the mistakes that the model is surest of.",
        function="dgw_interp.analysis.scores.predict:predict",
        command="dgw_interp.cli.predict",
        in_audit=False,
        in_study=False,
    ),
    Analysis(
        name="masks",
        title="Attention masks",
        summary="DGW's attention masks over the images, with checks of whether to believe them.",
        about="An overlay can look convincing and mean nothing, so each mask faces six checks, "
        "each against a control. It is called faithful only if it passes all but selectivity.",
        function="dgw_interp.analysis.maps.masks:masks",
        options={
            "by": Option(
                Literal["slot", "class", "bias"], "The figures, by default all.", several=True
            ),
            "slots": Option(
                int,
                "The slots to draw, from 1. By default, those that vary most.",
                low=1,
                high=128,
                several=True,
            ),
            "checks": _CHECKS,
            "cells": Option(bool, "Draw and check patch DGW's cells, and not its outlines."),
        },
        folders={
            "outlines": (
                "Also write patch DGW's A^i of each image into this folder, as a PNG of its size.",
                "dgw_interp.analysis.maps.outlines:save_outlines",
            )
        },
        limit=_PICTURED,
        applies=lambda subject, _: None if subject.tokens else "Only DGW has attention masks.",
    ),
    Analysis(
        name="attribute",
        title="Attributions",
        summary="Captum's maps of the pixels behind each prediction, with the masks' checks.",
        about="The pixels behind each prediction, held to the same checks as attention masks. A "
        "map shows where a model looks, not what it reads there: colour and shape can share the "
        "same pixels.",
        function="dgw_interp.analysis.maps.attribution:attribute",
        options={
            "methods": Option(
                Literal["integrated-gradients", "grad-cam", "occlusion", "slots"],
                "The methods to run, by default all. `slots` finds the pixels behind each slot.",
                several=True,
            ),
            "branch": Option(_BRANCH, "Explain only this branch's head."),
            "images": Option(int, "How many images: 50, or fewer for a costly model.", low=1),
            "steps": Option(int, "The steps of Integrated Gradients (32).", low=2, high=10_000),
            "checks": _CHECKS,
        },
    ),
    Analysis(
        name="embed",
        aliases=("tsne",),
        title="Feature embeddings",
        summary="t-SNE or UMAP of intrinsic and bias features, with V-scores.",
        about="Whether features cluster by class or by bias. A V-score runs from 0 (k-means "
        "clusters ignore the label) to 1 (they match it).",
        function="dgw_interp.analysis.features.embedding:embed",
        shows_images=False,
        options={
            "projection": Option(Literal["tsne", "umap"], "How to reach two dimensions (tsne)."),
            "branch": Option(_BRANCH, "Embed only this branch's features."),
            "by": Option(Literal["class", "bias"], "The labels that colour the points."),
            "perplexity": Option(float, "The neighbourhood of t-SNE (30).", low=1, high=1000),
            "neighbours": Option(int, "The neighbourhood of UMAP (15).", low=2, high=1000),
        },
        limit=_PICTURED,
        panels="dgw_interp.analysis.features.embedding:EmbeddingPanels",
        panel_options=("by",),
    ),
    Analysis(
        name="calibration",
        title="Calibration",
        summary="ECE, NLL and reliability diagrams, before and after temperature scaling.",
        about="Whether confidence matches accuracy. A shortcut tends to make a model confidently "
        "wrong on conflicting images. ECE is the top-label expected calibration error.",
        function="dgw_interp.analysis.scores.calibration:calibration",
        shows_images=False,
        options={
            "subset": Option(Literal["all", "aligned", "conflicting"], "The images to draw."),
            "bins": Option(
                int, "The bins of every ECE but the pooled one (15).", low=1, high=10_000
            ),
            "binning": Option(
                Literal["auto", "equal-width", "equal-mass"],
                "The bins of the diagrams. auto takes equal mass where bins of equal width would "
                "give little more than one dot (auto).",
            ),
            "resamples": Option(
                int, "Bootstrap resamples; 0 leaves out the intervals (1000).", low=0
            ),
        },
        panels="dgw_interp.analysis.scores.calibration:CalibrationPanels",
        panel_options=("subset",),
    ),
    Analysis(
        name="cka",
        title="Layer similarity",
        summary="Layer-by-layer CKA of one model with itself, or of the first with each other one.",
        about="Centred kernel alignment of each layer of the first model with each layer of the "
        "others, or of itself, on the first one's images. At 1, two layers arrange them alike.",
        function="dgw_interp.analysis.features.cka:cka_panels",
        shows_images=False,
        options={
            "layers": Option(
                str,
                "Layer names, where a star is any text without a dot. By default, every leaf.",
                several=True,
            ),
            "first_branch": Option(_BRANCH, "The branch of the first model in every panel."),
            "kernel": Option(Literal["linear", "rbf"], "The kernel of CKA (linear)."),
            "batch_size": Option(int, "The largest block of images (128).", low=4),
        },
        limit=_PICTURED,
        compares=True,
    ),
    Analysis(
        name="swap",
        title="Feature swapping",
        summary="Decode and classify one image's intrinsic features joined to another's bias ones.",
        about="One image's intrinsic features joined to another's bias features, and decoded. If "
        "the branches are disentangled, a row keeps its object and a column its bias.",
        function="dgw_interp.analysis.features.swapping:swap",
        options={
            "steps": Option(int, "The decoder's steps, of 64 images (2000).", low=1, high=10**7),
            "decoder": Option(
                Literal["auto", "mlp", "conv"],
                "conv adds an adversarial loss, and auto is mlp up to 32 px (auto).",
            ),
            "decoder_split": Option(str, "The split that the decoder trains on (train)."),
            "repaint": Option(
                bool,
                "By default a planted bias is drawn anew in those images, so that the decoder "
                "cannot learn the shortcut itself.",
                opposite="keep_bias",
            ),
        },
        trains=True,
        applies=_cannot_swap,
        unasked=lambda *_: "It trains a decoder first.",
    ),
    Analysis(
        name="rank",
        title="Ranking of training images",
        summary="Rank training samples by their weight W, to find those against the shortcut.",
        about="The images that the bias head finds hardest. They tend to be those that contradict "
        "the shortcut, and are found without bias labels.",
        function="dgw_interp.analysis.scores.ranking:rank",
        options={
            "images": Option(int, "How many of the highest ranks to draw (60).", low=1, high=400),
            "one_pass": Option(
                bool, "Compute W anew, even if the checkpoint holds that of training."
            ),
        },
        split="train",
        applies=lambda subject, _: (
            None if "bias" in subject.branches else "It needs a model with a bias branch."
        ),
        unasked=lambda *_: "It shows training images.",
    ),
)
_registered: dict[str, Analysis] = {}


def register_analysis(entry: Analysis) -> None:
    """Make an analysis a command, a section of the audit and a kind of figure in studies."""
    if not isinstance(entry, Analysis):
        raise DGWError("register_analysis takes a dgw_interp.Analysis.")
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,39}", entry.name):
        raise DGWError(f"Name the analysis {entry.name!r} with a-z, 0-9 and -, as a command is.")
    taken = {name for each in BUILT_IN for name in (each.name, *each.aliases)}
    if entry.name in taken | {"none", "curves"}:
        raise DGWError(f"The name {entry.name!r} is built in. Register yours under another.")
    _registered[entry.name] = entry


def analyses(*, plugins: bool = True) -> dict[str, Analysis]:
    """Every analysis. Without `plugins`, none is imported that has not been already."""
    if plugins:
        load_plugins()
    return {entry.name: entry for entry in BUILT_IN} | _registered


def analysis(name: str) -> Analysis:
    """The analysis of that name."""
    if name not in (known := analyses()):
        raise unknown("analysis", name, known)
    return known[name]
