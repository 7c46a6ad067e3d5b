"""What every peer is asked. These scripts run in the peers' own venv, and use no code of mmbench."""

import json
import sys
from pathlib import Path

import numpy as np
import torch

MODEL = sys.argv[1]
ROWS = [json.loads(line) for line in Path(sys.argv[2]).read_text().splitlines()]
FRAMES, BATCH, WORKERS, HALF = map(int, sys.argv[3:])
KIND = "video" if "video" in ROWS[0] else "image"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CUTOFFS = [1, 5, 10]
TEXTS = [text for row in ROWS for text in row["caption"]]
OWNERS = [number for number, row in enumerate(ROWS) for _ in row["caption"]]


def middle_frames(total: int, count: int) -> list[int]:
    return [int(run[(len(run) - 1) // 2]) for run in np.array_split(np.arange(total), count)]


def answer(recalls: list[float], **more: float) -> None:
    """`recalls` are the shares of texts that find their item, at each cutoff."""
    print(json.dumps({"recalls": [100 * each for each in recalls], **more}))
