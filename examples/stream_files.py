"""Streams a folder's images and .npy files by name, decoded by worker threads.

python examples/stream_files.py FOLDER [--workers 4] [--seed 0] [--epochs 2]

Images need Pillow.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

import fastbatch as fb

SUFFIXES = {".npy", ".png", ".jpg", ".jpeg", ".bmp", ".webp"}


class Folder:
    """A map-style data set: the key is a file's name, and the sample is its name and array."""

    def __init__(self, path):
        self.path = path

    def keys(self):
        files = (file for file in self.path.iterdir() if not file.name.startswith("."))
        return [file.name for file in files if file.suffix.lower() in SUFFIXES]

    def get_item(self, name):
        if name.lower().endswith(".npy"):
            return name, np.load(self.path / name)
        from PIL import Image

        with Image.open(self.path / name) as image:
            return name, np.asarray(image.convert("RGB"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--seed", type=int, help="shuffle; without it, files come by name")
    parser.add_argument("--epochs", type=int, default=1)
    args = parser.parse_args()
    dataset = Folder(args.folder)
    if not args.folder.is_dir() or not dataset.keys():
        parser.error(f"{args.folder} is not a folder of {', '.join(sorted(SUFFIXES))} files")

    shuffle = fb.Sequential() if args.seed is None else fb.Shuffle(args.seed)
    for epoch in range(args.epochs):
        options = dataclasses.replace(fb.dataset_opts(args.workers), shuffle=shuffle)
        with fb.stream_from_map(options, dataset) as (samples, shuffle):
            for name, array in samples:
                print(f"epoch {epoch}\t{name}\t{array.shape}\tmean {array.mean():.2f}")


if __name__ == "__main__":
    main()
