import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score

from dgw_interp import DGWError
from dgw_interp.metrics import detection_scores


@pytest.mark.parametrize("seed", range(20))
def test_the_scores_are_those_of_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    positive = np.r_[True, False, rng.random(rng.integers(200)) < rng.random()]
    scores = (rng.normal(size=len(positive)) + seed % 4 * positive).round(seed % 3)
    found = detection_scores(
        scores, positive, threshold=1, groups=rng.integers(30, size=len(scores))
    )
    assert {key: one.value for key, one in found.items()} == pytest.approx(
        {
            "sensitivity": recall_score(positive, scores >= 1),
            "specificity": recall_score(~positive, scores < 1),
            "roc_auc": roc_auc_score(positive, scores),
            "average_precision": average_precision_score(positive, scores),
        }
    )
    assert all(0 <= x.low <= x.value <= x.high <= 1 and x.low < x.high for x in found.values())


@pytest.mark.parametrize(("patients", "each", "apart"), [(40, 1, 1), (40, 8, 1), (30, 4, 3)])
def test_intervals_cover_the_truth_when_a_patients_images_are_alike(patients, each, apart):
    rng, grid = np.random.default_rng(0), norm.ppf(np.linspace(0, 1, 10_001)[1:-1])
    hits, alarms = norm.sf(grid), norm.sf(grid + apart)
    truth = {
        "sensitivity": norm.cdf(apart / 2),
        "specificity": norm.cdf(apart / 2),
        "roc_auc": norm.cdf(apart / 2**0.5),
        "average_precision": np.mean(0.3 * hits / (0.3 * hits + 0.7 * alarms)),
    }
    groups, covered = np.arange(patients).repeat(each), []
    for _ in range(200):
        positive = (np.arange(patients) < 0.3 * patients)[groups]
        noise = 0.8 * rng.normal(size=patients)[groups] + 0.6 * rng.normal(size=len(groups))
        found = detection_scores(
            noise + apart * positive, positive, threshold=apart / 2, groups=groups
        )
        covered.append([found[key].low <= value <= found[key].high for key, value in truth.items()])
    assert np.mean(covered, axis=0).min() >= 0.92


def test_a_large_samples_interval_is_as_wide_as_the_bootstraps():
    rng = np.random.default_rng(0)
    positive = np.arange(600) < 200
    scores = rng.normal(size=600) + positive
    draws = [
        detection_scores(scores[at], positive[at]) for at in rng.integers(600, size=(300, 600))
    ]
    for key, found in detection_scores(scores, positive).items():
        width = 2 * 1.96 * np.std([draw[key].value for draw in draws])
        assert found.high - found.low == pytest.approx(width, rel=0.15)


def test_scores_that_need_absent_images_are_none():
    found = detection_scores([0.2, 0.9], [1, 1])
    assert found.pop("sensitivity").value == 0.5
    assert set(found.values()) == {None}


@pytest.mark.parametrize("given", [([0, 1], [0, 2]), ([0, 1], [0]), ([np.nan, 1], [0, 1])])
def test_bad_arrays_are_refused(given):
    with pytest.raises(DGWError):
        detection_scores(*given)
