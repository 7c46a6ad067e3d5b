"""A plain loop over a DataLoader, with a clock around the model. On a CPU, that clock shows the bare forward pass."""

import time
from collections.abc import Callable
from typing import Any

import av
import job
import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize

model = transformers.AutoModel.from_pretrained(job.MODEL).to(job.DEVICE)
processor = transformers.AutoProcessor.from_pretrained(job.MODEL)
times: list[float] = []


def frames(path: str) -> list[Any]:
    if job.KIND == "image":
        return [Image.open(path).convert("RGB")]
    with av.open(path) as video:
        every = list(video.decode(video=0))
    return [every[index].to_ndarray(format="rgb24") for index in job.middle_frames(len(every), job.FRAMES)]


def pixels(rows: list[dict]) -> torch.Tensor:
    return processor(images=[each for row in rows for each in frames(row[job.KIND])], return_tensors="pt").pixel_values


def tokens(texts: list[str]) -> torch.Tensor:
    return processor(text=texts, padding="max_length", truncation=True, return_tensors="pt").input_ids


def encoded(inputs: Any, size: int, prepare: Callable, tower: Callable) -> torch.Tensor:
    vectors = []
    for batch in torch.utils.data.DataLoader(inputs, size, collate_fn=prepare, num_workers=job.WORKERS):
        started = time.perf_counter()
        with torch.no_grad(), torch.autocast(job.DEVICE, enabled=bool(job.HALF)):
            vectors.append(tower(batch.to(job.DEVICE)).pooler_output)
        times.append(time.perf_counter() - started)
    return normalize(torch.cat(vectors).float())


each_item = job.FRAMES if job.KIND == "video" else 1
items = encoded(job.ROWS, max(1, job.BATCH // each_item), pixels, model.get_image_features)
items = normalize(items.unflatten(0, (-1, each_item)).mean(dim=1))
scores = (encoded(job.TEXTS, 4 * job.BATCH, tokens, model.get_text_features) @ items.T).cpu()
ranks = (scores >= scores[range(len(scores)), job.OWNERS][:, None]).sum(dim=1)
job.answer([(ranks <= cutoff).float().mean().item() for cutoff in job.CUTOFFS], forward_seconds=sum(times))
