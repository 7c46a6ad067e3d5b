"""`caption`: checks the request, runs the job and reports on it."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mmbench import UsageError
from mmbench.pipelines import (
    DEFAULT_MODEL,
    GenerationOptions,
    Journal,
    Picture,
    find_shards,
    language_model,
    list_pictures,
    note,
    read_shard,
    with_digests,
)
from mmbench_holistic.captioning.job import Job, shard_picture
from mmbench_holistic.captioning.kinds import KINDS, choose_slots, read_kinds


def caption(
    source: str | Path,
    output: str | Path,
    *,
    models: Sequence[str] = (),
    servers: Sequence[str] = (),
    kinds: Sequence[str] = (),
    questions: str | Path | None = None,
    splits: Sequence[str] = (),
    limit: int | None = None,
    original: bool = True,
    skip_failed: bool = False,
    overwrite: bool = False,
    backbone: str | None = "siglip",
    generation: GenerationOptions | None = None,
) -> dict[str, Any]:
    """Do what `mmbench caption` does, with its options, and return the report."""
    if len(servers) not in (0, 1, len(models)) or (servers and not models):
        raise UsageError("Give --model the name of what is served, and one --server for all models or one for each.")
    references, options = list(models or [DEFAULT_MODEL]), generation or GenerationOptions.parse("generation", {})
    places = servers if len(servers) > 1 else ([*servers] or [""]) * len(references)
    loaded = [language_model(name, place, options) for name, place in zip(references, places, strict=True)]
    slots = choose_slots(read_kinds(Path(questions)) if questions else KINDS, kinds, [model.name for model in loaded])
    output = Path(output).expanduser().absolute()
    if shards := find_shards(source):
        _check_shard_request(shards, output, bool(splits or limit))
        listed = []
    else:
        if output.suffix.casefold() != ".jsonl" or output.resolve() == Path(source).expanduser().resolve():
            raise UsageError(f"The output should be a .jsonl file other than the input, but is {output}.")
        listed = with_digests(_chosen(list_pictures(Path(source).expanduser()), splits)[:limit])

    def pictures() -> Iterable[Picture]:
        return listed or (shard_picture(sample) for shard in shards for sample in read_shard(shard))

    count, with_own = _count_captioned(pictures(), original)
    with Journal.for_output(output, [output / shard.name for shard in shards] or [output], overwrite) as journal:
        job = Job(loaded, slots, journal, with_own, skip_failed)
        job.generate(pictures, count)
        if shards:
            job.write_shards(shards, output)
        else:
            job.write_lines(listed, output)
    if job.faults:
        note(f"Left out {len(job.faults):,} pictures that failed: {json.dumps(list(job.faults)[:20])}")
    note(f"Wrote {output}, with {journal.added:,} new answers. Train on it with --set task.train={output}")
    summary = {"models": [model.name for model in loaded], "new_answers": journal.added, "failed": job.faults}
    return job.tally.report(backbone) | summary


def _chosen(pictures: list[Picture], splits: Sequence[str]) -> list[Picture]:
    """By default only what is trained on, so that nobody trains on test pictures by accident."""
    offered = {picture.split for picture in pictures}
    if offered == {None} and not splits:
        return pictures
    if absent := [split for split in splits or ["train"] if split not in offered]:
        others = ", ".join(sorted(filter(None, offered))) or "none; leave out --split"
        raise UsageError(f"There is no {absent[0]} split. Choices for --split: {others}.")
    return [picture for picture in pictures if picture.split in (splits or ["train"])]


def _check_shard_request(shards: Sequence[Path], output: Path, narrowed: bool) -> None:
    if narrowed:
        raise UsageError("Shards are captioned whole. In place of --split or --limit, name fewer of them.")
    if output.is_file() or output.suffix.casefold() == ".jsonl" or output.resolve() in {s.parent for s in shards}:
        raise UsageError("Shards are written anew with their captions, so the output should be another folder.")
    if len({shard.name for shard in shards}) < len(shards):
        raise UsageError("Two shards have the same name. Caption each folder into a folder of its own.")


def _count_captioned(pictures: Iterable[Picture], original: bool) -> tuple[int, bool]:
    """How many pictures there are, and whether their own captions are to be kept."""
    count, lacking, example = 0, 0, ""
    for picture in pictures:
        count += 1
        if not picture.captions:
            lacking, example = lacking + 1, picture.id
    if not count:
        raise UsageError("The shards hold no sample.")
    if original and 0 < lacking < count:
        raise UsageError(
            f"{lacking:,} of {count:,} pictures, such as {example}, have no caption of their own, so the kinds would "
            "not line up. Add theirs, or leave all originals out with --no-original."
        )
    return count, original and not lacking
