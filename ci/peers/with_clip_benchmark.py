"""clip_benchmark's retrieval loop. Its loader takes only open_clip's format, so the model is handed to it."""

from types import SimpleNamespace

import job
import torch
import transformers
from clip_benchmark.metrics import zeroshot_retrieval
from PIL import Image

model = transformers.AutoModel.from_pretrained(job.MODEL).to(job.DEVICE)
processor = transformers.AutoProcessor.from_pretrained(job.MODEL)
encoders = SimpleNamespace(
    encode_image=lambda pixels: model.get_image_features(pixels).pooler_output,
    encode_text=lambda ids: model.get_text_features(ids).pooler_output,
)


def collate(rows: list[dict]) -> tuple[torch.Tensor, list[list[str]]]:
    pictures = [Image.open(row["image"]).convert("RGB") for row in rows]
    return processor(images=pictures, return_tensors="pt").pixel_values, [row["caption"] for row in rows]


def tokenise(texts: list[str]) -> torch.Tensor:
    return processor(text=texts, padding="max_length", truncation=True, return_tensors="pt").input_ids


loader = torch.utils.data.DataLoader(job.ROWS, job.BATCH, collate_fn=collate, num_workers=job.WORKERS)  # type: ignore[arg-type,var-annotated]
found = zeroshot_retrieval.evaluate(encoders, loader, tokenise, job.DEVICE, bool(job.HALF), job.CUTOFFS)
job.answer([found[f"image_retrieval_recall@{cutoff}"] for cutoff in job.CUTOFFS])
