"""Encoding and fine-tuning from JPEG files on a GPU, compared with float32 DataLoader loops.

python -m benchmarks.gpu [--device cuda] [--pictures 1368] [--epochs 10] [--backbone vgg16]

Encoding is timed with the models loaded. Fine-tuning includes creating and saving the network.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from torch.utils.data import DataLoader, Dataset

import groundsight as gs
from benchmarks.common import DATA_DIRECTORY, time_call
from benchmarks.embedding import load_baseline_siglip, load_pixels
from groundsight._concurrency import count_usable_cores

PICTURE_SETS = [
    "scenes/shenzhen/pictures",
    "streets/arcachon/photos",
]  # a picture's set is its label
ENCODING_BATCH_SIZE, TRAINING_BATCH_SIZE = 64, 32


class PictureDataset(Dataset):
    """The pixels and label index of each row of `table`."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.paths, self.labels = (
            table["path"].tolist(),
            table["label"].map(PICTURE_SETS.index).tolist(),
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int):
        return load_pixels(self.paths[index]), self.labels[index]


def create_data_loader(table: pd.DataFrame, batch_size: int, shuffle: bool) -> DataLoader:
    """Return a loader over `table` with one worker per usable core."""
    worker_count = count_usable_cores()
    return DataLoader(
        PictureDataset(table),
        batch_size,
        shuffle,
        num_workers=worker_count,
        persistent_workers=True,
    )


@torch.inference_mode()
def encode_baseline(model, table: pd.DataFrame, device: str) -> np.ndarray:
    """Return the L2-normalized float32 embedding of each picture."""
    batches = create_data_loader(table, ENCODING_BATCH_SIZE, shuffle=False)
    outputs = [model(pixels.to(device)).pooler_output for pixels, _ in batches]
    return torch.nn.functional.normalize(torch.cat(outputs)).cpu().numpy()


def train_baseline(table: pd.DataFrame, arguments: argparse.Namespace, directory: Path) -> None:
    """Train the backbone with a minimal SGD loop, and save it in `directory`."""
    model = timm.create_model(arguments.backbone, num_classes=len(PICTURE_SETS)).to(
        arguments.device
    )
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    batches = create_data_loader(table, TRAINING_BATCH_SIZE, shuffle=True)
    for _ in range(arguments.epochs):
        for pixels, labels in batches:
            optimiser.zero_grad()
            logits = model(pixels.to(arguments.device))
            torch.nn.functional.cross_entropy(logits, labels.to(arguments.device)).backward()
            optimiser.step()
    torch.save(model.state_dict(), directory / "baseline.pt")


def train_groundsight(table: pd.DataFrame, arguments: argparse.Namespace, directory: Path) -> None:
    """Train the same backbone with `gs.run_train`, and save it in `directory`."""
    table.to_csv(directory / "table.csv", index=False)
    options = gs.TrainOptions(
        (arguments.backbone,), arguments.epochs, batch_size=TRAINING_BATCH_SIZE, pretrained=False
    )
    gs.run_train(
        directory / "table.csv",
        directory / "model",
        method="vis-cnn-avg",
        options=options,
        encoding=gs.EncoderOptions(device=arguments.device),
    )


def print_throughput(
    task: str, picture_count: int, baseline_s: float, groundsight_s: float
) -> None:
    """Print both implementations' pictures per second, and the speedup."""
    print(
        f"{task}, pictures/s: baseline {picture_count / baseline_s:.1f}, "
        f"groundsight {picture_count / groundsight_s:.1f}, {baseline_s / groundsight_s:.2f}x"
    )


def main() -> None:
    """Time encoding and fine-tuning. Skip both if the CUDA device is missing."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--pictures", type=int, default=1368)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--backbone", default="vgg16")
    arguments = parser.parse_args()
    if arguments.device.startswith("cuda"):
        if not torch.cuda.is_available():
            print("Skipped: PyTorch finds no CUDA device.")
            return
        print(torch.cuda.get_device_name(arguments.device))
    files = [
        (str(path), name)
        for name in PICTURE_SETS
        for path in sorted((DATA_DIRECTORY / name).iterdir())
    ]
    table = pd.DataFrame(files, columns=["path", "label"]).sample(
        arguments.pictures, random_state=0
    )

    model, paths = load_baseline_siglip().to(arguments.device), table["path"].tolist()
    encode_baseline(model, table[:2], arguments.device)
    gs.embed(paths[:2], device=arguments.device)
    expected, baseline_s = time_call(encode_baseline, model, table, arguments.device)
    actual, groundsight_s = time_call(gs.embed, paths, device=arguments.device)
    print_throughput("Encoding", len(table), baseline_s, groundsight_s)
    print(f"Mean cosine to float32: {(expected * actual).sum(axis=1).mean():.4f}")

    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["GROUNDSIGHT_CACHE"] = temporary_directory  # start with an empty cache
        # Initialize the device's libraries before either implementation is timed.
        train_baseline(table[:2], arguments, Path(temporary_directory))
        trainers = train_baseline, train_groundsight
        seconds = [
            time_call(train, table, arguments, Path(temporary_directory))[1] for train in trainers
        ]
    print_throughput(f"Fine-tuning {arguments.backbone}", arguments.epochs * len(table), *seconds)


if __name__ == "__main__":
    main()
