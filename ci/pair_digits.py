"""Pairs spoken digits (the Free Spoken Digit Dataset) with written ones (MNIST's test set), for the `fusion` task.

    python ci/pair_digits.py SOURCES digits.npz [--noisy]

SOURCES holds fsdd/recordings/*.wav and mnist/t10k-*-ubyte.gz. Takes 0 to 4 of each speaker test, as FSDD defines,
takes 5 to 9 validate, and the rest train. No picture is used twice. This is not MultiBench's AV-MNIST.
--noisy degrades every split, as AV-MNIST does: white noise as loud as the speech, and on the pictures Gaussian noise
with a deviation of half their range.
"""

import argparse
import gzip
from pathlib import Path
from typing import Any

import numpy as np

from mmbench.media.audio import read_sound

RATE, FRAME, HOP, BANDS = 8000, 512, 400, 32


def spectrogram(sound: np.ndarray) -> np.ndarray:
    """The loudness in bands that widen with pitch, every 50 ms."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(sound, FRAME // 2), FRAME)[::HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME))) ** 2
    starts = np.arange(BANDS) + np.geomspace(2, FRAME / 2.5, BANDS).astype(int)
    return np.log10(1e-6 + np.add.reduceat(power, starts, axis=1)).astype(np.float32)


def pair(sources: Path, output: Path, noisy: bool) -> None:
    pictures, digits = (
        np.frombuffer(gzip.decompress((sources / f"mnist/t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    rng = np.random.default_rng(0)
    unused = {digit: iter(rng.permutation(np.flatnonzero(digits == digit))) for digit in range(10)}
    recordings = sorted((sources / "fsdd/recordings").glob("*.wav"))
    labels, takes = ([int(path.stem.split("_")[part]) for path in recordings] for part in (0, 2))
    images = pictures.reshape(-1, 28, 28, 1)[[next(unused[label]) for label in labels]]
    sounds = [read_sound(path, RATE, None) for path in recordings]
    if noisy:
        images = rng.normal(images, 128).clip(0, 255).astype(np.uint8)
        sounds = [rng.normal(sound, sound.std()) for sound in sounds]
    sounds = list(map(spectrogram, sounds))
    longest = max(map(len, sounds))
    arrays: dict[str, Any] = {
        "ids": [path.stem for path in recordings],
        "split": ["test" if take < 5 else "valid" if take < 10 else "train" for take in takes],
        "labels": labels,
        "image": images,
        "audio": [np.pad(sound, ((0, longest - len(sound)), (0, 0))) for sound in sounds],
        "audio_lengths": [len(sound) for sound in sounds],
    }
    np.savez(output, **arrays)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--noisy", action="store_true")
    pair(**vars(parser.parse_args()))
