"""mteb's own task, model wrapper and evaluation. It ranks in one direction only, since the other would encode again."""

import contextlib
import sys
from typing import Any

import datasets
import job
import mteb
import torch
from mteb.models import Video2ImagesWrapper, modality_collators

task = mteb.get_task("MSRVTTT2V" if job.KIND == "video" else "Flickr30kT2IRetrieval")
items = {"id": [str(number) for number in range(len(job.ROWS))], job.KIND: [row[job.KIND] for row in job.ROWS]}
split = {
    "corpus": datasets.Dataset.from_dict(items).cast_column(job.KIND, getattr(datasets, job.KIND.title())()),
    "queries": datasets.Dataset.from_dict({"id": [f"q{n}" for n in range(len(job.TEXTS))], "text": job.TEXTS}),
    "relevant_docs": {f"q{number}": {str(owner): 1} for number, owner in enumerate(job.OWNERS)},
    "top_ranked": None,
}
task.dataset, task.data_loaded = {"default": {"test": split}}, True

model = mteb.get_model_meta(job.MODEL).model_copy(update={"revision": "main"}).load_model(device=job.DEVICE)
if job.KIND == "video":
    # The same frames as ours, and the mean of their unit vectors, so that the scores can be compared.
    modality_collators.frame_indices = job.middle_frames
    plain = model.get_image_embeddings

    def unit_vectors(*arguments: Any, **keywords: Any) -> torch.Tensor:
        return torch.nn.functional.normalize(plain(*arguments, **keywords).float())

    model.get_image_embeddings = unit_vectors
    model = Video2ImagesWrapper(model, num_frames=job.FRAMES)

with contextlib.redirect_stdout(sys.stderr), torch.autocast(job.DEVICE, enabled=bool(job.HALF)):
    result = mteb.evaluate(
        model,
        task,
        cache=None,
        co2_tracker=False,
        encode_kwargs={"batch_size": job.BATCH},
        num_proc=job.WORKERS or None,
    )
job.answer([result[0].scores["test"][0][f"recall_at_{cutoff}"] for cutoff in job.CUTOFFS])
