"""Grounding from a cold cache, beside one forward pass for each sentence, with the same models and precision.

python ci/bench_grounding.py REFCOCO_FOLDER [PICTURES]

Both sides import, load their models and read the data in a fresh process. `mach-jepa` is first trained for an epoch,
which is not timed; its other side is the same network, given each sentence with a new pass over its picture.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import mmbench
from measuring import measure, verdict
from mmbench.engine.plan import Plan, make_plan
from mmbench.engine.request import Request
from mmbench.tasks.grounding.scoring import overlaps

TARGETS = {"owlvit": 4, "mach-jepa": 2.5}


def request(method: str, data: Path, limit: int | None, scratch: str) -> Request:
    os.environ["MMBENCH_CACHE"] = tempfile.mkdtemp(dir=scratch)
    return Request([method], "refcoco", data, limit=limit, checkpoints=["refcoco"] * (method == "mach-jepa"))


def ours(*arguments: Any) -> Callable[[], float]:
    def work() -> float:
        from mmbench.engine.api import complete

        (row,) = complete(make_plan(request(*arguments)))
        splits = {name.removesuffix(" sentences"): count for name, count in row["counts"].items()}
        return float(sum(row["metrics"].get(f"{s}_miou", {}).get("mean", 0) * n for s, n in splits.items()) / row["n"])

    return work


def one_pass_each(method: str, *arguments: Any) -> Callable[[], float]:
    def work() -> float:
        import torch

        plan: Any = make_plan(request(method, *arguments))
        predict = (_owlvit if method == "owlvit" else _mach)(plan)
        scenes = [scene for split in plan.task.tests for scene in plan.task.scenes[split]]
        with torch.no_grad():
            boxes = [predict(scene, expression.text) for scene in scenes for expression in scene.expressions]
        return float(100 * overlaps(np.array(boxes), scenes).mean())

    return work


def _owlvit(plan: Plan) -> Callable[[Any, str], list[float]]:
    import transformers
    from PIL import Image

    from mmbench.runtime import Runtime

    runtime, folder = Runtime("auto"), plan.backbone.detector().main.folder
    model = transformers.OwlViTForObjectDetection.from_pretrained(folder, dtype=runtime.dtype).to(runtime.device)
    processor = transformers.AutoProcessor.from_pretrained(folder)

    def predict(scene: Any, text: str) -> list[float]:
        inputs = processor(text=[text], images=Image.open(scene.path), truncation=True, return_tensors="pt")
        output = model(**inputs.to(runtime.device, runtime.dtype))
        x, y, w, h = output.pred_boxes[0, output.logits.argmax()].tolist()
        return list(np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2]) * (scene.size * 2))

    return predict


def _mach(plan: Plan) -> Callable[[Any, str], list[float]]:
    from mmbench.backbones.encoding import CELLS, SEQUENCE, encode_parts
    from mmbench.backbones.frozen import load_frozen
    from mmbench.backbones.towers import as_map
    from mmbench.engine import weights
    from mmbench.media.image import read_picture
    from mmbench.runtime import Runtime
    from mmbench.tasks.grounding.inputs import Expressions, Pictures

    runtime, (job,) = Runtime("auto"), plan.jobs
    towers: Any = {k: v.to(runtime.device).eval() for k, v in load_frozen(plan.backbone.main, runtime.dtype).items()}

    class Uncached:
        padded_side, device = None, runtime.device

        def maps(self, sources: Any, _: None) -> Any:
            parts = [[towers["image"].prepare(read_picture(sources[0]), "squash")]]
            cells: Any = encode_parts(towers["image"], parts, CELLS, self.device).tokens
            return [as_map(cells)]

        def texts(self, texts: list[str]) -> Any:
            return encode_parts(towers["text"], [[towers["text"].prepare(texts[0])]], SEQUENCE, self.device)

    encoders: Any = Uncached()
    encoders.runtime, width = runtime, towers["text"].token_width
    side = towers["image"].size[0] // towers["image"].model.config.patch_size
    method = job.spec.load()(job.options, mmbench.GroundingContext([(width, side, side)], width, 20, 0))
    state: Any = weights.load(job.checkpoints[0].path)
    method.load_state_dict({name.removeprefix("method."): value for name, value in state[0].items()})
    method.to(runtime.device).eval()
    return lambda scene, text: method.predict(Pictures(encoders, [scene], False), Expressions(encoders, [[text]]))[
        0
    ].tolist()


def main(data: Path, limit: int | None) -> bool:
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MMBENCH_DB"] = f"{scratch}/results.db"
        mmbench.evaluate(
            "mach-jepa", "refcoco", data=data, seeds=[0], settings={"task.epochs": 1, "task.select": "last"}
        )
        for method, target in TARGETS.items():
            fast, plain = (measure(side, method, data, limit, scratch, repeats=1) for side in (ours, one_pass_each))
            print(f"{method}: {fast.seconds:.1f} s, mean IoU {fast.result:.1f}")
            print(f"  one pass for each sentence: {plain.seconds:.1f} s, mean IoU {plain.result:.1f}")
            met.append(verdict("the mean IoUs are within a point", abs(fast.result - plain.result) < 1))
            met.append(
                verdict(
                    f"{target}x faster ({plain.seconds / fast.seconds:.1f}x)", plain.seconds >= target * fast.seconds
                )
            )
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else None))
