import copy
import random
import tomllib
from datetime import date
from pathlib import Path

import pytest

from dgw_interp.errors import DGWError
from dgw_interp.study.run import plan
from dgw_interp.study.spec.model import Point
from dgw_interp.study.spec.outputs import panels
from dgw_interp.study.spec.reader import parse_study, read_study

ANALYSES = Path(__file__).parents[2] / "analyses"
GRID = '[[grid]]\nruns = ["vanilla", "lfa"]\ndata = "cmnist-mini"\n'
TABLE = GRID + '[[table]]\nname = "t"\n'
FIGURE = GRID + '[[figure]]\nname = "f"\n'


def parse(text, folder=Path("/studies")):
    return parse_study(tomllib.loads(text), "study", folder)


def test_grids_multiply_out_and_overlap():
    study = parse("""
        [runs]
        plain = "vanilla"
        dgw-r = { method = "dgw", broadcast = "residual" }
        [[grid]]
        data = ["cmnist", { source = "bffhq", conflict = 0.5 }]
        ratios = ["0.5%", 5]
        seeds = [0, 1]
        [grid.settings]
        steps = 7
        [[grid]]
        runs = "plain"
        data = ["cmnist", { source = "decoy-mnist", clutter = true, label = "Decoy" }]
        settings = { steps = 7 }
    """)
    names = ["cmnist-0.5", "cmnist-5", "bffhq-0.5", "decoy-mnist-clutter-0.5"]
    assert list(study.data) == names
    assert len(study.points) == 3 * 2 * 2 + 1
    assert study.data[names[3]].label == "Decoy 0.5%"
    assert study.variants["dgw-r"].settings == {"broadcast": "residual"}


def test_a_sweep_multiplies_runs_and_wins_over_their_settings():
    study = parse(
        "[runs]\nours = { method = 'lfa', lr = 5, q = 0.5 }\n[[grid]]\ndata = 'cmnist'\n"
        "sweep = { lr = [1e-05, 0.1], flip = [true, false] }\n[[table]]\nname = 't'\nruns = 'ours'"
    )
    assert study.tables[0].runs == tuple(point.run for point in study.points)
    settings = plan._settings(study)[Point("cmnist-0.5", "ours-lr-1e-05-flip-false", 0)]
    assert len(study.points) == 4 and settings == {
        "method": "lfa",
        "lr": 1e-5,
        "q": 0.5,
        "flip": False,
    }


def test_paths_start_from_the_file():
    study = parse('[grid]\nruns = "lfa"\ndata = { source = "a/labels.csv", image_root = "../b" }')
    recipe = study.data["labels"].recipe
    assert (recipe.source, recipe.image_root) == ("/studies/a/labels.csv", "/b")


def test_a_figure_has_a_picture_for_each_data_set_seed_and_model():
    study = parse(
        '[[grid]]\nruns = ["lfa", "dgw"]\ndata = "cmnist"\nratios = [1, 2]\nseeds = [3, 4]\n'
        '[[figure]]\nname = "a"\nkind = "cka"\n'
        '[[figure]]\nname = "b"\nkind = "swap"\nruns = ["lfa", "dgw"]\ndata = "*-2"\nseeds = [3, 4]'
    )
    cka, swap = (panels(figure, study.points) for figure in study.figures)
    assert list(cka) == ["a-cmnist-1", "a-cmnist-2"]
    assert cka["a-cmnist-2"] == [Point("cmnist-2", "lfa", 3), Point("cmnist-2", "dgw", 3)]
    assert list(swap) == ["b-lfa-s3", "b-dgw-s3", "b-lfa-s4", "b-dgw-s4"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "There is no grid"),
        ("[[grids]]", "Did you mean 'grid'"),
        (GRID + "seed = 1", "grid 1: Unknown key 'seed'. Did you mean 'seeds'"),
        (GRID + "seeds = [1, 1]", "listed twice"),
        (GRID + "seeds = []", "seeds: .* at least 1 item"),
        (GRID + "seeds = 'a'", "grid 1: seeds: 'a' is impossible here: it should be a valid int"),
        (GRID + "settings = 3", "grid 1: settings: 3 .* a table of key = value"),
        (GRID + "[runs]\nlfa = { seed = 1 }", "runs: lfa: `seed` is not a setting"),
        (GRID + "[[table]]\ncaption = 'c'", "table 1: `name` is missing"),
        (TABLE + "spread = 'se'", "table 1: spread: 'se' .* 'sd' or 'ci95'"),
        (TABLE + "quoted = { source = 's', ece.cmnist-mini-5.lfa = 101 }", "over 100"),
        (GRID + "ratios = [101]", "ratios: 101"),
        (GRID + "ratios = [nan]", "ratios: nan"),
        (GRID + f"seeds = {list(range(999))}\nratios = [1, 2, 3, 4, 5, 6]", "limit of 10,000"),
        (GRID + "settings = { seed = 1 }", r"seeds = \[0, 1\]"),
        (GRID + "settings = { step = 1 }", "Did you mean 'steps'"),
        (GRID + "[settings]\nslots = 3", "shared setting 'slots'"),
        (GRID + "[runs]\nlfa = { swap_strat = 3 }", "The run lfa: .* Did you mean 'swap_start'"),
        (GRID + '[runs]\n"../up" = "lfa"', "a name of up to 64"),
        (GRID + '[runs]\nLFA = "lfa"', "Two runs are called"),
        (GRID + GRID + "settings = { lr = 0.1 }", "Two grids train cmnist-mini-5-vanilla-s0"),
        (GRID.replace('"lfa"', '"lfaa"'), "Did you mean 'lfa'"),
        (GRID.replace("mini", "mni"), "Did you mean 'cmnist-mini'"),
        ('[grid]\nruns = "lfa"\ndata = { source = "decoy-mini", cluter = true }', "'clutter'"),
        ('[grid]\nruns = "lfa"\ndata = ["cmnist", { source = "cmnist", seed = 1 }]', "a name ="),
        (GRID + "[slurm]\npartiton = 'a'", "Did you mean 'partition'"),
        (GRID + '[slurm]\nqos = "a\\nb"', "one line"),
        (TABLE + "metric = 'nll'", "table 1: .* Did you mean 'metrics'"),
        (TABLE + "metrics = 'ece_pool'", "Did you mean 'ece_pooled'"),
        (TABLE + "data = 'cmnist-mini'", "Did you mean 'cmnist-mini-5'"),
        (TABLE + "runs = 'dgw'", "run of the grids 'dgw'"),
        (TABLE + "seeds = [0, 1]", "No grid has"),
        (TABLE + "quoted = 'absent.toml'", "Cannot read"),
        (TABLE + "quoted = { source = 's', nll.cmnist-mini-5.lfb = 1 }", "Did you mean 'lfa'"),
        (TABLE + "quoted = { source = 's', nll.cmnist-0.5.lfa = 1 }", "Put quotes around"),
        (TABLE + '[[figure]]\nname = "T"\nkind = "cka"', "Two tables or figures"),
        (GRID + "sweep = { seed = [1, 2] }", r"sweep: .* seeds = \[0, 1\]"),
        (GRID + "sweep = { lr = [1, 1] }", "Two values are called 'vanilla-lr-1'"),
        (GRID + "sweep = { q = [0.5] }", "Unknown vanilla setting 'q'"),
        (GRID + f"sweep = {{ lr = {list(range(99))}, crop = {list(range(99))} }}", "10,000"),
        (GRID + "sweep = { lr = 1, crop = 1 }\n[[figure]]\nname = 'f'\nkind = 'sweep'", "over ="),
        (FIGURE + "kind = 'sweep'\nover = 'stepz'", "Did you mean 'steps'"),
        (FIGURE + "kind = 'sweep'\nmetrics = 'nll'\nsplit = 'validation'", "validation data 'nll'"),
        (FIGURE + "kind = 'cka'\nwidth = 'wide'", "figure 1: .* column, page, or inches"),
        (GRID + "[style]\nwidth = 99", "style: .* column, page, or inches"),
        (TABLE + "label = 'a}b'", "table 1: label: 'a}b'"),
        (FIGURE + "kind = 'mask'", "Did you mean 'masks'"),
        (FIGURE + "kind = 'masks'", "`runs` is missing"),
        (FIGURE + "kind = 'cka'\nperplexity = 5", "figure 1: Unknown key 'perplexity'"),
    ],
)
def test_mistakes_are_named_before_any_data_loads(text, words):
    with pytest.raises(DGWError, match=words):
        plan._settings(parse(text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = TABLE + 'caption = "Précision"'
    (tmp_path / "study.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_study(tmp_path / "study.toml") == parse(text, tmp_path)


ODD = [
    *(0, -1, 2**70, 0.5, float("nan"), float("inf"), True, date(2020, 1, 1)),
    *("", "*", "[", "\0", "~x", "../..", "x" * 5000, "lfa", "cmnist", "cka", "é"),
    *([], [[]], [{}], [1, "a"], {}, {"a": {"b": 1}}, {"source": 3}, {"source": "x/y"}),
]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_a_mangled_study_is_read_or_refused():
    rng, read = random.Random(0), 0
    sources = [(ANALYSES / name).read_text() for name in ("smoke.toml", "lfa-supplement.toml")]
    sources.append(TABLE + "metrics_for.'c*' = 'nll'\nquoted = {source = 's', nll.a.lfa = [1, 2]}")
    for _ in range(600):
        values = tomllib.loads(rng.choice(sources))
        for _ in range(rng.randint(1, 2)):
            holder, key = rng.choice(list(places(values)))
            action = rng.random()
            if action < 0.75:
                holder[key] = copy.deepcopy(rng.choice(ODD))
            elif action < 0.9 or isinstance(holder, list):
                del holder[key]
            else:
                holder[str(rng.choice(ODD))] = holder.pop(key)
        try:
            plan._settings(parse_study(values, "study", ANALYSES))
            read += 1
        except DGWError:
            continue
    assert 30 < read < 570


@pytest.mark.parametrize("file", sorted(ANALYSES.glob("*.toml")), ids=lambda file: file.stem)
def test_the_shipped_studies_are_sound(file):
    study = read_study(file)
    assert len(plan._settings(study)) == len(study.points)
    for table in (table for table in study.tables if table.quoted):
        quoted = {(data, run) for _, data, run in table.quoted.values}
        assert {(data, run) for data in table.data for run in table.runs} <= quoted


def test_the_shipped_studies_cover_the_papers():
    studies = {file.stem: read_study(file) for file in ANALYSES.glob("*.toml")}
    del studies["cmnist-cpu"]
    names = {each.name for study in studies.values() for each in (*study.tables, *study.figures)}
    wanted = {"table-1", "figure-2", "lfa-table-1", "lfa-figure-1"}
    wanted |= {f"table-a{n}" for n in (1, 2, 3)} | {f"figure-a{n}" for n in range(1, 11)}
    assert wanted <= names
    # They share one runs folder, so a name must mean the same run in each.
    del studies["smoke"]
    meanings = {}
    for study in studies.values():
        for point, settings in plan._settings(study).items():
            assert meanings.setdefault(point, settings) == settings
