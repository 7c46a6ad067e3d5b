"""Cold zero-shot retrieval beside mteb, clip_benchmark and a plain transformers loop, on one model and manifest."""

import csv
import json
import os
import random
import statistics
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download

from measuring import Finished, verdict, whole_command
from speed.bench import Bench

FRAMES = 8
ROUNDS = 3  # of mmbench and the faster peer in turn, since a shared machine's speed drifts
ON_GPU = torch.cuda.is_available()
HAS_HALF = ON_GPU or any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
SIZES = {"image": (40, 500 if ON_GPU else 250), "video": (12, 1000 if ON_GPU else 60)}
# The plain loop comes last, and counts as a peer only where there is no other.
SIDES = {"image": ("mteb", "clip_benchmark", "transformers"), "video": ("mteb", "transformers")}
# Items in a batch, and DataLoader workers. Each peer tries them all on the small input, and keeps its fastest.
SETTINGS = [(size, os.process_cpu_count() or 1) for size in (32, 128)] if ON_GPU else [(4, 0), (16, 0)]


def retrieval(bench: Bench, kind: str) -> bool:
    if not Path(bench.model).exists():
        snapshot_download(bench.model, allow_patterns=["*.json", "*.model", "*.safetensors"])
    sides = [side for side in SIDES[kind] if side not in bench.without]
    small, large = (_manifest(bench, kind, count) for count in SIZES[kind])
    print(f"{SIZES[kind][0]} {kind}s, in float32")
    exact = _ours(bench, small, {"backbone.precision": "fp32"})
    best = {}
    for side in sides:
        tried = {each: _theirs(bench, side, small, (*each, 0)) for each in SETTINGS}
        if not _agree(side, next(iter(tried.values())), exact.output[0]):
            return False
        best[side] = min(tried, key=lambda each: tried[each].seconds)
        print(f"  {side} takes {tried[best[side]].seconds / exact.seconds:.2f}x our time")

    print(f"{SIZES[kind][1]} {kind}s, by default, and the peers at their best")
    ours = _ours(bench, large, {})
    bench.forget()
    print(f"  {'mmbench, Python':<34}{bench.api(_request(bench, large, {}))}", flush=True)
    theirs = {side: _theirs(bench, side, large, (*best[side], int(HAS_HALF))) for side in sides}
    rival = min(sides[:-1] or sides, key=lambda side: theirs[side].seconds)
    ratios = [theirs[rival].seconds / ours.seconds]
    for _ in range(ROUNDS - 1):
        again = _ours(bench, large, {})
        ratios.append(_theirs(bench, rival, large, (*best[rival], int(HAS_HALF))).seconds / again.seconds)
    ratio, (row,) = statistics.median(ratios), ours.output
    claim = f"{ratio:.2f}x as fast as {rival} (from {min(ratios):.2f} to {max(ratios):.2f})"
    met = [verdict(claim, ratio >= (2 if HAS_HALF else 1))]
    if not ON_GPU:
        bare = theirs["transformers"].output["forward_seconds"]
        claim = f"{ours.seconds / bare:.2f} times the {bare:.0f} s of transformers' forward passes alone"
        met.append(verdict(claim, ours.seconds <= 1.05 * bare))
    if not HAS_HALF:
        return all([*met, *(_agree(side, each, row) for side, each in theirs.items())])
    full = _ours(bench, large, {"backbone.precision": "fp32"}).output[0]["metrics"]
    inside = all(full[name]["ci"][0] <= row["metrics"][name]["mean"] <= full[name]["ci"][1] for name in _recalls(row))
    return all([*met, verdict("every recall lies inside that of float32's interval", inside)])


def _manifest(bench: Bench, kind: str, count: int) -> Path:
    """A seeded sample of the dataset's test list."""
    if kind == "image":
        files = {path.name: path for path in (bench.data / "flickr8k").resolve().rglob("*.jpg")}
        listed = json.loads((bench.data / "flickr8k/dataset_flickr8k.json").read_bytes())["images"]
        pairs = [(row["filename"], [s["raw"] for s in row["sentences"]]) for row in listed if row["split"] == "test"]
    else:
        files = {path.stem: path for path in (bench.data / "msrvtt").resolve().rglob("*.mp4")}
        with (bench.data / "msrvtt/MSRVTT_JSFUSION_test.csv").open(newline="") as file:
            pairs = [(row["video_id"], [row["sentence"]]) for row in csv.DictReader(file)]
    rows = [
        {"id": name, kind: str(files[name]), "caption": texts}
        for name, texts in random.Random(count).sample(pairs, count)
    ]
    (path := bench.scratch / f"{count}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


def _request(bench: Bench, manifest: Path, settings: dict[str, Any]) -> dict[str, Any]:
    settings = settings | {"task.frames": FRAMES}
    return {
        "method": ["zero-shot"],
        "task": "retrieval",
        "data": manifest,
        "backbone": bench.model,
        "settings": settings,
    }


def _ours(bench: Bench, manifest: Path, settings: dict[str, Any]) -> Finished:
    bench.forget()
    done = bench.cli(_request(bench, manifest, settings))
    print(f"  {'mmbench, ' + done.output[0]['runs'][0]['precision']:<34}{done}", flush=True)
    return done


def _theirs(bench: Bench, side: str, manifest: Path, setting: tuple[int, ...]) -> Finished:
    script = Path(__file__).parents[1] / f"peers/with_{side}.py"
    done = whole_command(
        [bench.peer("python"), script, bench.model, manifest, FRAMES, *setting], {"HF_HUB_OFFLINE": "1"}
    )
    print(f"  {f'{side}, batches of {setting[0]}':<34}{done}", flush=True)
    return done


def _recalls(row: dict[str, Any]) -> list[str]:
    return [f"{row['main_metric'].removesuffix('1')}{cutoff}" for cutoff in (1, 5, 10)]


def _agree(side: str, theirs: Finished, row: dict[str, Any]) -> bool:
    ours = [row["metrics"][name]["mean"] for name in _recalls(row)]
    apart = max(round(abs(a - b) * row["n"] / 100) for a, b in zip(ours, theirs.output["recalls"], strict=True))
    shown = ", ".join(f"{each:.1f}" for each in ours)
    return verdict(f"{side} agrees with R@1, 5, 10 of {shown}; {apart} of {row['n']:,} queries apart", apart <= 1)
