import copy
from dataclasses import replace

import pytest
import torch
from textbook_lfa import TextbookLFA

import dgw_interp as dgw
from dgw_interp.training.trainer import Trainer


@pytest.fixture
def _float64():
    """So that rounding cannot grow into a difference."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("_float64")
def test_lfa_follows_the_textbook_through_swapping_and_rate_decay(monkeypatch):
    data, schedule = dgw.dataset("cmnist-mini"), {"swap_start": 20, "decay_every": 15}
    train = data.train.sample(600)
    config = dgw.configure("lfa", data, batch_size=64, **schedule)
    trainer = Trainer(config, train, torch.device("cpu"))
    ours = trainer.method
    book = TextbookLFA(3 * 28 * 28, torch.tensor(train.labels), **schedule)
    with torch.no_grad():
        for theirs, mine in zip(book.parameters(), ours.parameters(), strict=True):
            theirs.copy_(mine)
    batch_at = trainer.batches.at
    for step in range(1, 61):
        batch = batch_at(step)
        batch = replace(batch, images=batch.images.double())
        monkeypatch.setattr(trainer.batches, "at", lambda _, batch=batch: batch)
        order = copy.deepcopy(batch.rng).permutation(64)
        wanted = book.step(step, batch.images, batch.index, order)
        torch.testing.assert_close(trainer.step(step)["loss"], wanted, rtol=1e-6, atol=0)
    assert book.adam.param_groups[0]["lr"] == 0.0025
    for theirs, mine in zip(book.parameters(), ours.parameters(), strict=True):
        torch.testing.assert_close(mine, theirs, rtol=1e-5, atol=1e-6)
