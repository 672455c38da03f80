"""From cells to pixels, on shapes whose true masks are known."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import binary_dilation

from dgw_interp.stats.maps import enlarge, pool
from dgw_interp.tokens.outlines import outlined


def discs(height, width):
    """A large and a small red disc on noisy green, with their mask and a gate's log-odds."""
    rows, columns = (np.mgrid[:height, :width].T / (height, width)).T
    true = (np.hypot(rows - 0.4, columns - 0.3) < 0.23) | (
        np.hypot(rows - 0.8, columns - 0.8) < 0.1
    )
    colours = np.where(true, np.reshape([200, 40, 40], (3, 1, 1)), 90)
    image = colours + np.random.default_rng(0).integers(12, size=colours.shape)
    odds = torch.tensor(12 * (pool(true[None], (16, 16)) - 0.5)).float()
    return image.astype(np.uint8), true, odds


def cells(true):
    return torch.tensor(pool(true[None], (8, 8))).float()


def iou(mask, true):
    return (mask & true).sum() / (mask | true).sum()


@pytest.mark.parametrize("size", [(96, 128), (420, 300)])
def test_every_object_gets_its_own_edge(size):
    image, true, odds = discs(*size)
    mask = outlined(odds, cells(true), image)[0].numpy()
    assert iou(enlarge(odds[0].numpy(), size) > 0, true) < 0.88
    assert iou(mask > 0.5, true) > 0.99


@settings(max_examples=15)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 99))
def test_nothing_is_outlined_away_from_the_cells_that_are_read(height, width, seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(256, size=(3, height, width), dtype=np.uint8)
    read = rng.random((6, 6)) < 0.1
    odds = torch.tensor(rng.normal(5, 3, (1, 12, 12))).float()
    mask = outlined(odds, torch.tensor(read[None]).float(), image)[0].numpy()
    near = enlarge(binary_dilation(read, np.ones((3, 3))), (height, width))
    assert mask.shape == (height, width) and mask.min() >= 0 and mask.max() <= 1
    assert mask[~near].max(initial=0) < 1e-5


def test_a_cell_that_is_read_away_from_the_outline_is_shown_as_it_is():
    image, true, odds = discs(96, 128)
    read = cells(true)
    read[0, 0, 7] = 0.6
    mask = outlined(odds, read, image)[0].numpy()
    assert mask[:12, 112:] == pytest.approx(0.6) and mask[12:36, 96:].max() == 0


def test_a_doubtful_object_is_still_outlined_as_the_gate_still_reads_it():
    image, true, odds = discs(96, 96)
    assert iou(outlined(odds / 2 - 9, cells(true), image)[0].numpy() > 0.5, true) > 0.5
