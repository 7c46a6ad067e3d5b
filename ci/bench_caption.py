"""`mmbench caption` beside one `generate` call for each prompt, with the same model, precision, tiling and questions.

python ci/bench_caption.py PICTURES [COUNT]
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from measuring import measure, verdict
from mmbench.pipelines import DEFAULT_MODEL, Answer, list_pictures
from mmbench_holistic.captioning.api import caption
from mmbench_holistic.captioning.kinds import KINDS


def ours(source: Path, count: int) -> Callable[[], list[str]]:
    def work() -> list[str]:
        with tempfile.TemporaryDirectory() as scratch:
            caption(source, output := Path(scratch, "captions.jsonl"), limit=count, original=False, backbone=None)
            return [text for line in output.read_text().splitlines() for text in json.loads(line)["caption"]]

    return work


def one_call_each(source: Path, count: int) -> Callable[[], list[str]]:
    def work() -> list[str]:
        import transformers

        from mmbench.runtime import Runtime

        runtime, processor = Runtime("auto"), transformers.AutoProcessor.from_pretrained(DEFAULT_MODEL)
        model = transformers.AutoModelForImageTextToText.from_pretrained(DEFAULT_MODEL, dtype=runtime.dtype)
        model.to(runtime.device)
        one_tile = {"do_image_splitting": False, "size": processor.image_processor.max_image_size}
        texts = []
        for picture in [each for each in list_pictures(source) if each.split in (None, "train")][:count]:
            image = picture.open()
            for kind in KINDS.values():
                turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": kind.question}]}
                chat = f"{processor.apply_chat_template([turn], add_generation_prompt=True)} {kind.opening}"
                inputs = processor(text=chat, images=[image], return_tensors="pt", **one_tile).to(runtime.device)
                new = model.generate(**inputs, max_new_tokens=77, do_sample=False)[0, inputs["input_ids"].shape[1] :]
                answer = " ".join(processor.decode(new, skip_special_tokens=True).split())
                texts.append(kind.caption(Answer(answer, False)).text)
        return texts

    return work


def main(source: Path, count: int) -> bool:
    started = time.perf_counter()
    fast, plain = (measure(side, source, count, repeats=1) for side in (ours, one_call_each))
    print(
        f"{count} pictures, {len(KINDS)} kinds, with imports and loading ({time.perf_counter() - started:.0f} s in all)"
    )
    for name, side in (("mmbench caption", fast), ("one call for each prompt", plain)):
        words = sum(len(text.split()) for text in side.result)
        print(f"  {name}: {side.seconds:.1f} s, {side.added_mb:,.0f} MB, {words:,} words")
    # In half precision a batch rounds differently, and greedy decoding follows the first token that differs.
    same = sum(a == b for a, b in zip(fast.result, plain.result, strict=True))
    print(f"  {same} of {len(fast.result)} captions are equal to the letter")
    return verdict(f"at least 2x faster ({plain.seconds / fast.seconds:.1f}x)", plain.seconds >= 2 * fast.seconds)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 48))
