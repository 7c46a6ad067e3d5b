"""`zero-shot` beside clip_benchmark's retrieval metric, on the same model and files, in float32.

    pip install --no-deps clip-benchmark==1.6.2
    python ci/compare_clip_benchmark.py FLICKR8K_FOLDER [MODEL]

The peer's side uses no mmbench code: transformers' own processor, and its own reading of the Karpathy file.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import torch
import transformers
from clip_benchmark.metrics import zeroshot_retrieval
from PIL import Image

import mmbench
from measuring import verdict

CUTOFFS, BATCH = [1, 5, 10], 16


def peer(data: Path, name: str) -> dict[str, float]:
    model, processor = transformers.AutoModel.from_pretrained(name), transformers.AutoProcessor.from_pretrained(name)
    test = [
        row for row in json.loads((data / "dataset_flickr8k.json").read_bytes())["images"] if row["split"] == "test"
    ]
    files = {path.name: path for path in data.rglob("*.jpg")}
    batches = (
        (
            processor(images=[Image.open(files[row["filename"]]) for row in rows], return_tensors="pt").pixel_values,
            [[sentence["raw"] for sentence in row["sentences"]] for row in rows],
        )
        for rows in (test[start : start + BATCH] for start in range(0, len(test), BATCH))
    )
    encoders = SimpleNamespace(
        encode_image=lambda pixels: model.get_image_features(pixels).pooler_output,
        encode_text=lambda ids: model.get_text_features(ids).pooler_output,
    )

    def tokenise(texts: list[str]) -> torch.Tensor:
        return processor(text=texts, padding="max_length", truncation=True, return_tensors="pt").input_ids

    found = zeroshot_retrieval.evaluate(encoders, batches, tokenise, "cpu", amp=False, recall_k_list=CUTOFFS)
    sides = {"t2i": "image", "i2t": "text"}
    return {f"{way}_r{k}": 100 * found[f"{side}_retrieval_recall@{k}"] for way, side in sides.items() for k in CUTOFFS}


def main(data: Path, name: str) -> bool:
    started = time.perf_counter()
    theirs = peer(data, name)
    print(f"clip_benchmark, fp32: {time.perf_counter() - started:.0f} s")
    rows = {}
    for precision in ("fp32", "auto"):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ.update(MMBENCH_CACHE=scratch, MMBENCH_DB=f"{scratch}/results.db")
            started, settings = time.perf_counter(), {"backbone.precision": precision}
            (row,) = mmbench.evaluate("zero-shot", "flickr8k", data=data, backbone=name, settings=settings)
            print(f"mmbench, {row['runs'][0]['precision']}, cold: {time.perf_counter() - started:.0f} s")
            rows[precision] = row
    print(f"{'':8} {'peer':>7} {'fp32':>7} {'auto':>7}  queries apart (fp32, auto)")
    worst = 0
    for metric, value in theirs.items():
        queries = row["counts"]["queries" if metric.startswith("t2i") else "test items"]
        ours = [each["metrics"][metric]["mean"] for each in rows.values()]
        apart = [round(abs(each - value) * queries / 100) for each in ours]
        worst = max(worst, apart[0])
        print(f"{metric:8} {value:7.2f} {ours[0]:7.2f} {ours[1]:7.2f}  {apart[0]}, {apart[1]} of {queries:,}")
    return verdict("float32 agrees to within one query, in both directions", worst <= 1)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "google/siglip-base-patch16-224"))
