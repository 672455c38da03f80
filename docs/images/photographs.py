"""Draws photographs.png: patch DGW's masks on test photographs that are drawn at random.

    python docs/images/photographs.py PETS

PETS is a label table of the Oxford-IIIT Pet data set (Parkhi et al. 2012, CC BY-SA 4.0).
"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

import dgw_interp as dgw

data = dgw.dataset(sys.argv[1])
with tempfile.TemporaryDirectory() as folder:
    file = Path(folder) / "patch.safetensors"
    dgw.train(dgw.configure("dgw", data, tokens="patch"), data, file)
    model = dgw.load(file)
masks = dgw.masks(model, data.test.sample(40), by="slot", sample=40)
(figure,) = masks.styled(width="page", names={"american_bulldog": "Bulldog"}).rendered().values()
picture = Image.open(io.BytesIO(figure.files["png"])).convert("RGB")
picture.reduce(2).save(Path(__file__).with_suffix(".png"), optimize=True)
print(figure.caption)
