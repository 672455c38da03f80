"""The cost of a training step on Colored MNIST, against a floor and a conventional pipeline.

The floor is the first layer's two matrix products, forward and weight gradient, which no
implementation can avoid. The conventional pipeline reads PNG files through a DataLoader and trains
the plain modules with torch's default Adam. All take turns, so that noise reaches each alike.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms.functional import to_tensor

import dgw_interp as dgw
from dgw_interp.training.process import keep_freed_memory, training_numerics
from dgw_interp.training.trainer import Trainer

CPU = torch.device("cpu")
Step = Callable[[], object]


def floor() -> Step:
    images, weights, gradient = torch.rand(256, 2352), torch.rand(200, 2352), torch.rand(256, 200)
    return lambda: (images @ weights.T, gradient.T @ images)


def trainer(method: str, data: dgw.Dataset, **settings: object) -> Trainer:
    """With the paper's 0.5% preset, on as many images as Colored MNIST has."""
    train = data.train.take(torch.arange(55_000).numpy() % len(data.train))
    return Trainer(dgw.configure(method, data, **settings), train, CPU)


def stepping(run: Trainer) -> Step:
    steps = count(1)
    return lambda: run.step(next(steps))


class Files(torch.utils.data.Dataset):
    def __init__(self, split: dgw.Split, folder: Path) -> None:
        self.labels, self.folder = split.labels, folder
        for index, image in enumerate(split.images):
            Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{index}.png")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int, int]:
        with Image.open(self.folder / f"{index}.png") as image:
            return to_tensor(image.convert("RGB")), self.labels[index], index


def conventional(data: dgw.Dataset, folder: Path) -> Step:
    run = trainer("dgw", data, swap_start=0, tuned=False)
    optimiser = torch.optim.Adam(run.method.parameter_groups(), lr=run.config.lr)
    loader = DataLoader(Files(data.train, folder), 256, shuffle=True, drop_last=True)

    def steps() -> Iterator[None]:
        template = run.batches.at(1)
        while True:
            for images, labels, index in loader:
                optimiser.zero_grad()
                batch = replace(template, images=images, labels=labels, index=index)
                run.method.losses(batch)["loss"].backward()
                optimiser.step()
                yield

    return steps().__next__


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="3 turns in place of 11")
    turns = 3 if parser.parse_args().quick else 11
    keep_freed_memory()
    data = dgw.dataset("cmnist-mini", conflict=0.5)
    with training_numerics(CPU), tempfile.TemporaryDirectory() as folder:
        runs = {name: trainer(name.lower(), data, swap_start=0) for name in ("LFA", "DGW")}
        cases = {
            "floor": (floor(), 50),
            "Vanilla": (stepping(trainer("vanilla", data)), 30),
            **{name: (stepping(run), 30) for name, run in runs.items()},
            "DGW, plain modules": (stepping(trainer("dgw", data, swap_start=0, tuned=False)), 8),
            "DGW, conventional": (conventional(data, Path(folder)), 4),
        }
        times: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(turns):
            for name, (step, repeats) in cases.items():
                step()
                start = time.perf_counter()
                for _ in range(repeats):
                    step()
                times[name].append((time.perf_counter() - start) / repeats * 1000)

    ms = {name: statistics.median(values) for name, values in times.items()}
    print(f"Training step, batch 256, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for name, value in ms.items():
        print(f"  {name:20} {value:7.2f} ms {value / ms['floor']:6.2f} x the floor")
    size = {name: sum(p.numel() for p in run.method.parameters()) for name, run in runs.items()}
    print(f"  DGW is {ms['DGW, conventional'] / ms['DGW']:.1f} x as fast as the conventional one")
    print(
        f"  DGW over LFA: {ms['DGW'] / ms['LFA']:.2f} x the time, "
        f"{size['DGW'] / size['LFA']:.2f} x the parameters ({size['DGW']:,} and {size['LFA']:,})"
    )
    print("  GPU: not measured")


if __name__ == "__main__":
    main()
