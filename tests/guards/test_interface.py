"""What the manual of a release showed is still there. An entry goes only with a changelog step."""

import inspect
import json
from functools import reduce
from pathlib import Path

import pytest

import dgw_interp as dgw
from dgw_interp.cli.app import build

NAMES = {
    "": "Analysis Batch CKAPanels CalibrationPanels Config DGWError DGWWarning Dataset "
    "EmbeddingPanels GroupBalanced Look Method Option Origin Result SelectionRule Shuffled Split "
    "Stage Subject TableMetric Variants Weighted Work as_split attribute audit calibration "
    "check_maps cka cka_panels configure dataset discover embed evaluate export load make_dataset "
    "masks metrics predict rank register_analysis register_encoder register_method "
    "register_selection_rule register_table_metric repair swap table train wrap",
    "metrics": "linear_cka",
    "Batch": "images labels bias index step rng draw",
    "Config": "preset",
    "Dataset": "train validation test",
    "Method": "attention bias_label_splits branches can_classify caveats config_type "
    "infer_groups logits losses make_head make_optimiser make_sampler make_stages "
    "parameter_groups prepare sample_weights step tokens",
    "Origin": "of subject to_dict",
    "Result": "captions plot save stem styled to_dict to_frame",
    "Split": "aligned_bias bias bias_names by class_names conflicting drawn images labels regions "
    "repaint sample",
    "Subject": "attention collect features head head_input logits pixels with_head",
    "Work": "device outputs",
}
PARAMETERS = {
    "audit": "analyses limit",
    "as_split": "labels bias",
    "cka": "data layers",
    "configure": "recipe",
    "Analysis": "name title function options",
    "Option": "low",
    "SelectionRule": "name label note merit bias_labels",
    "Stage": "end fit load parts sampler split",
    "repair": "steps",
    "wrap": "size mean std class_names",
}
DATA = (
    "data conflict data-root data-seed plant scenes corruptions image-size pixel-range "
    "label-column bias-column group-column mask-column without-embedded-test"
)
MODEL = "ckpt model weights class-names input-size mean std path"
ANALYSIS = f"{DATA} {MODEL} split limit device seed out format width names order examples palette"
FLAGS = {
    "demo": "out",
    "train": f"{DATA} out method recipe steps swap-start seed encoder pretrained backbone "
    "broadcast tokens set config device resume force",
    "info": "ckpt",
    "import": f"{DATA} out rounds",
    "data describe": DATA,
    "data export": f"{DATA} out",
    "discover": f"{ANALYSIS} backbone groups",
    "audit": f"{ANALYSIS} analyses images",
    "repair": f"{ANALYSIS} cue no-bias-labels layers steps lr force",
    "predict": ANALYSIS,
    "export": f"{MODEL} out force",
    "eval": ANALYSIS,
    "calibration": f"{ANALYSIS} bins binning resamples",
    "embed": f"{ANALYSIS} projection branch perplexity neighbours",
    "tsne": ANALYSIS,
    "cka": f"{ANALYSIS} layers first-branch kernel batch-size",
    "masks": f"{ANALYSIS} by slots checks cells outlines",
    "attribute": f"{ANALYSIS} methods branch images steps checks",
    "swap": f"{ANALYSIS} steps decoder decoder-split keep-bias",
    "rank": f"{ANALYSIS} images one-pass",
    "table": f"{DATA} {MODEL} split limit device seed out width names order metrics",
    "study": "out runs dry-run render-only only limit width device workers slurm tensorboard",
}
SHIPPED = Path(__file__).parents[2] / "checkpoints"
ACCURACIES = "accuracy aligned_accuracy conflicting_accuracy worst_group_accuracy"
ORIGIN = "subject data path"
KEYS = {
    "info": "config data fingerprint class_names bias_names aligned_bias attributes backbone "
    "image_size step trained_steps stages selection rule smallest_group usage headline history "
    "format_version package_version training_splits training_bias_labels selection_split "
    "selection_bias_labels chosen",
    "eval --limit 40": f"{ORIGIN} {ACCURACIES} group_mean_accuracy groups",
    "calibration --limit 40 --resamples 20": f"{ORIGIN} ece ece_pooled ece_classwise "
    "ece_equal_mass ece_chance nll brier temperature scaled intervals aligned conflicting",
    "embed --limit 20": f"{ORIGIN} branches v_score v_score_2d v_score_predictions v_score_chance",
    "cka --limit 20": f"{ORIGIN} matrix rows columns",
    "masks --limit 20 --by slot": f"{ORIGIN} alignment shift selectivity use deletion "
    "randomisation outcome value control margin interval",
    "swap --limit 20 --steps 2": f"{ORIGIN} accuracies original colours column judge_accuracy",
    "rank --limit 40": f"{ORIGIN} source auroc average_precision precision_at_count",
    "audit --limit 40 --analyses none": f"{ORIGIN} verdict remedy attributes evidence gap "
    "interaction harder harder_value class_gap widest_difference contrast worst_group untested "
    "seen flip_rate pull value_pulls widest_pull widest_swing probes probe_baseline",
    "predict --limit 40": f"{ORIGIN} accuracy",
    "discover --limit 200 --groups 0": f"{ORIGIN} summary untested smallest_pull cues id kind "
    "classes pull interval used suspect",
    "repair --layers last": f"{ORIGIN} outcome summary before after accuracy agreeing disagreeing "
    "worst_class worst_group",
    "export --out model.pt2": "file",
}


def public(name):
    return getattr(dgw, name) if name else dgw


def test_names():
    for owner, names in NAMES.items():
        value = public(owner)
        known = {*dir(value), *getattr(value, "__dataclass_fields__", ())}
        known |= getattr(value, "__annotations__", {}).keys()
        assert not set(names.split()) - known, owner


def test_parameters():
    for name, wanted in PARAMETERS.items():
        assert not set(wanted.split()) - inspect.signature(public(name)).parameters.keys(), name


def test_commands_and_flags():
    app = build()
    for command, flags in FLAGS.items():
        arguments = reduce(lambda app, word: app[word], command.split(), app)
        known = {name for each in arguments.assemble_argument_collection() for name in each.names}
        assert not {f"--{flag}" for flag in flags.split()} - known, command


@pytest.mark.parametrize("line", KEYS, ids=lambda line: line.split()[0])
def test_json_keys(cli, line):
    name = "dgw" if line.startswith(("masks", "swap", "rank")) else "vanilla"
    data = [] if line.startswith(("info", "export")) else ["--data", "cmnist-mini"]
    ran = cli(*line.split(), "--ckpt", SHIPPED / f"cmnist-0.5-{name}.safetensors", *data, "--json")
    keys = set()
    reply = json.loads(ran.out, object_hook=lambda found: keys.update(found) or found)
    assert list(reply) == ["results", "files"]
    assert not set(KEYS[line].split()) - keys
