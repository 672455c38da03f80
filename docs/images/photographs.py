"""Draws photographs.png: patch DGW's masks on test photographs that are drawn at random.

    python docs/images/photographs.py PETS

PETS is a label table of the Oxford-IIIT Pet data set (Parkhi et al. 2012, CC BY-SA 4.0).
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import dgw_interp as dgw
from dgw_interp.data.io.images import original

SHOWN, HEIGHT, SEED = 7, 200, 0

data = dgw.dataset(sys.argv[1])
with tempfile.TemporaryDirectory() as folder:
    file = Path(folder) / "patch.safetensors"
    dgw.train(dgw.configure("dgw", data, tokens="patch"), data, file)
    model = dgw.load(file)
shown = data.test.take(np.random.default_rng(SEED).permutation(len(data.test))[:SHOWN])
masks = model.collect(model.attention, shown.images)

figure = Figure(figsize=(12, 3 * 11.4 / shown.aspects.sum() + 0.45), layout="constrained")
figure.get_layout_engine().set(w_pad=0.015, h_pad=0.015, wspace=0, hspace=0)
axes = figure.subplots(3, SHOWN, width_ratios=shown.aspects)
for column, path in enumerate(shown.paths):
    size = round(HEIGHT * shown.aspects[column]), HEIGHT
    picture = np.asarray(original(path).resize(size, Image.Resampling.LANCZOS)) / 255
    axes[0, column].imshow(picture)
    for row, branch in enumerate(("intrinsic", "bias"), start=1):
        cells = Image.fromarray(masks[branch][column, 0]).resize(size, Image.Resampling.NEAREST)
        axes[row, column].imshow(picture * (0.12 + 0.88 * np.asarray(cells)[..., None]))
for ax in axes.flat:
    ax.set(xticks=[], yticks=[], frame_on=False)
for ax, name in zip(axes[:, 0], ("Photograph", "$A^i$: predicts", "$A^b$: bias head"), strict=True):
    ax.set_ylabel(name, fontsize=11)
figure.supxlabel(
    "Patch DGW, trained with class labels only, on test images drawn at random; dark cells are not "
    "read. Photographs: Oxford-IIIT Pet (Parkhi et al. 2012), CC BY-SA 4.0.",
    fontsize=9,
)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
