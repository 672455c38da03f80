"""Patch tokens whose objects, classes and scenes are known."""

import numpy as np
import torch
from safetensors.torch import save_file

from dgw_interp.inference import Rows
from dgw_interp.tokens.cache import CachedTokens

SIDE, WIDTH = 8, 12


def made_up(path, count=120, agreement=0.5, objects=True, seed=0, telling=1.0):
    """Axis 0 marks the object, and axis 1 its class. Axis 2 is the scene, which leaks into it.

    The class token sees both. `telling` scales what the object says of the class.
    """
    draw = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 2
    scene = torch.where(torch.rand(count, generator=draw) < agreement, labels, 1 - labels)
    masks = torch.zeros(count, SIDE, SIDE)
    for mask in masks:
        top, left = torch.randint(1, 4, (2,), generator=draw)
        mask[top : top + 4, left : left + 4] = objects
    inside = masks.flatten(1)
    last, early = torch.randn(2, count, SIDE**2, WIDTH, generator=draw) * 0.5
    looks = telling * (2 * labels - 1) + 0.7 * torch.randn(count, generator=draw)
    last[..., 0] += 4 * inside - 2
    last[..., 1] += looks[:, None] * inside
    last[..., 2] += (2 * scene - 1)[:, None] * (1 - 0.7 * inside)
    early[..., 2] += (2 * scene - 1)[:, None] * (1 - inside)
    attention = torch.rand(count, SIDE**2, generator=draw) ** 3 * (1 + 3 * inside)
    parts = {"last": last.clone(), "early": early.clone(), "attention": attention}
    parts["pooled"] = last.mean(dim=1) + 0.2 * looks[:, None] * torch.eye(WIDTH)[1]
    save_file(parts, path)
    places = np.fromiter(((path, row) for row in range(count)), object)
    rows = Rows(dict.fromkeys(parts, places), None)
    return CachedTokens(rows, WIDTH, (SIDE, SIDE)), labels, masks.numpy()
