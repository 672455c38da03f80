"""Open a large label table twice, then train on it briefly, and report time and memory.

    python benchmarks/large_table.py [--rows 200000] [-- FLAGS FOR dgw-interp train]

Linux only: memory is `RssAnon`, which leaves out the mapped cache that the kernel may drop at will.
It needs about 3.5 GB of temporary disk space.
"""

import argparse
import io
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from PIL import Image

from dgw_interp.data import dataset

TRAINING = ["--method", "dgw", "--steps", "20", "--device", "cpu"]
HELD_OUT = 500


def build(folder: Path, rows: int) -> Path:
    """A table of `rows` separate PNG files of 64 px, which repeat 3,500 embedded digits."""
    digits, encoded = dataset("decoy-mini", image_size=64).train, []
    for image in digits.images:
        Image.fromarray(image.transpose(1, 2, 0)).save(buffer := io.BytesIO(), "PNG")
        encoded.append(buffer.getvalue())
    lines = ["path,label,bias,split"]
    for row in range(rows):
        at, name = row % len(digits), f"images/{row // 1000}/{row}.png"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encoded[at])
        split = ("validation", "test", "train")[min(row // HELD_OUT, 2)]
        lines.append(f"{name},{digits.labels[at]},{digits.bias_names[digits.bias[at]]},{split}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


def anonymous_bytes(pid: int) -> int:
    """The anonymous memory of a process and its children."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            status = (process / "status").read_text()
            if found := re.search(rf"\nP?Pid:\s+{pid}\n.*RssAnon:\s+(\d+)", status, re.DOTALL):
                total += 1024 * int(found[1])
    return total


def measure(name: str, arguments: list[str], cache: Path) -> None:
    """Run a command line, and print its time and its peak memory, sampled every 50 ms."""
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(
        [sys.executable, "-m", "dgw_interp", *arguments, "--json"],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"DGW_INTERP_CACHE": str(cache)},
    )
    while process.poll() is None:
        peak = max(peak, anonymous_bytes(process.pid))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{name} failed.")
    print(f"{name:<12} {time.perf_counter() - start:6.1f} s {peak / 1e9:6.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("training", nargs="*", default=TRAINING)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data, cache = ["--data", str(build(folder, options.rows))], folder / "cache"
        print(f"{options.rows:,} images of 64 px, {len(os.sched_getaffinity(0))} cores", flush=True)
        measure("first open", ["data", "describe", *data], cache)
        measure("second open", ["data", "describe", *data], cache)
        out = ["--out", str(folder / "model.safetensors")]
        measure("training", ["train", *data, *options.training, *out], cache)


if __name__ == "__main__":
    main()
