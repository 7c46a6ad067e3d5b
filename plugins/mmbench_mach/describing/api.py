"""`describe_boxes`: sharpen each label, describe its box, filter, translate, and write the file. No box changes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmbench import UsageError
from mmbench.pipelines import (
    DEFAULT_MODEL,
    GenerationOptions,
    Journal,
    language_model,
    note,
    read_boxes,
)
from mmbench_mach.describing import steps
from mmbench_mach.describing.job import Job, expressions_of
from mmbench_mach.describing.output import fill_in, write
from mmbench_mach.describing.report import summary


def describe_boxes(
    source: str | Path,
    output: str | Path,
    *,
    images: str | None = None,
    box_format: str = "xywh",
    model: str = DEFAULT_MODEL,
    server: str | None = None,
    sharpen: bool = True,
    sharpen_model: str | None = None,
    sharpen_server: str | None = None,
    translate: str | None = None,
    translate_model: str | None = None,
    translate_server: str | None = None,
    view: steps.View = "crop",
    min_words: int = 4,
    skip_failed: bool = False,
    overwrite: bool = False,
    generation: GenerationOptions | None = None,
) -> dict[str, Any]:
    """Do what `mmbench describe-boxes` does, with its options, and return the report."""
    source, output = Path(source).expanduser().resolve(), Path(output).expanduser().resolve()
    if output.suffix.casefold() != ".json" or output == source:
        raise UsageError(f"The output should be a .json file other than the input, but is {output}.")
    if not translate and (translate_model or translate_server):
        raise UsageError("Name the language too, as in --translate zh.")
    options = generation or GenerationOptions.parse("generation", {})
    describer = language_model(model, server, options)
    sharpener, translator = (
        language_model(name or model, place or server, options) if name or place else describer
        for name, place in ((sharpen_model, sharpen_server), (translate_model, translate_server))
    )
    content, things, faults = read_boxes(source, images, corners=box_format == "xyxy")
    _refuse_failures(faults, skip_failed and bool(things))
    with Journal.for_output(output, [output], overwrite) as journal:
        job = Job(things, view, journal, faults)
        labels, answers = job.describe(describer, sharpener if sharpen else None)
        phrases, filtered = expressions_of(things, labels, answers, view, min_words)
        translations = job.translate(translator, phrases, translate) if translate else {}
        _refuse_failures(faults, skip_failed)
    credit = list(dict.fromkeys([describer.name, *[sharpener.name] * sharpen, *[translator.name] * bool(translate)]))
    fill_in(content, things, labels, phrases, {f"caption_{translate}": translations} if translate else {})
    write(content, things, {"generated_by": credit} | ({"box_format": "xyxy"} if box_format == "xyxy" else {}), output)
    if faults:
        note(
            f"Left out or left with their label, as they failed: {len(faults):,} boxes or pictures. --json lists them."
        )
    note(f"Wrote {output}, with {journal.added:,} new answers. Train on it with --set task.train={output}")
    texts = [(t.picture.id, p or t.label.lower() or steps.UNLABELLED) for t, p in zip(things, phrases, strict=True)]
    return summary(texts, filtered, faults) | {"models": credit, "new_answers": journal.added}


def _refuse_failures(faults: Sequence[str], skip: bool) -> None:
    if faults and not skip:
        listing = "\n  ".join(faults[:20])
        raise UsageError(
            f"{len(faults):,} boxes or pictures failed:\n  {listing}\nAny answers are kept. Repair those, name the "
            "pictures' folder with --images, or go on without them with --skip-failed."
        )
