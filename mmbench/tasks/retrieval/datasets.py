"""The published datasets, from a folder or from the hub."""

from collections.abc import Callable
from pathlib import Path

from mmbench.errors import UsageError, some_of
from mmbench.media.sources import Kind, Source
from mmbench.tasks.discovery import MediaIndex
from mmbench.tasks.retrieval import hub
from mmbench.tasks.retrieval.annotations import Annotation, read_annotations, read_lines
from mmbench.tasks.retrieval.catalogue import Dataset
from mmbench.tasks.retrieval.corpus import Corpus, Item
from mmbench.tasks.retrieval.discovery import (
    SplitFiles,
    find_split_files,
    media_folders,
    plainly_named_folders,
    user_path,
)
from mmbench.tasks.retrieval.task import RetrievalTask
from mmbench.tasks.tabular import tidy

Locate = Callable[[list[str]], dict[Kind, Path | None]]  # from the stems that an item's files may have


class DatasetTask(RetrievalTask):
    def read(self, data: Path | None) -> Corpus:
        record: Dataset = self.spec.record
        if data is not None and data.is_file():
            raise UsageError(f"--data should be the dataset's folder. For one list, add --set task.annotations={data}.")
        root = hub.dataset_folder(self.spec.name, record, data, self.options.hub)
        # An archive of pictures may hold their texts too.
        unpacked = hub.unpacked_archives(record, root) if record.target == "image" else []
        files = find_split_files(record.layouts, self._annotation_places(root) + unpacked)
        if self.options.train:
            files.pop("train", None)
        annotations = {split: read_annotations(reader, path, split) for split, (reader, path) in files.items()}
        self._keep_protocol_captions(annotations, record.captions)
        locate = self._pictures(root, unpacked) if record.target == "image" else self._clips(root)
        splits = {split: [self._item(row, locate) for row in rows] for split, rows in annotations.items() if rows}

        if "train" in splits and not any(source.path for item in splits["train"] for source in item.sources.values()):
            things = "pictures" if record.target == "image" else "clips"
            self.untrainable = (
                f"none of the {len(splits['train']):,} training {things} in {files['train'][1].name} is here"
            )
            splits = {"test": splits.get("test", [])}
        if uncaptioned := [item.id for items in splits.values() for item in items if not item.captions]:
            raise UsageError(f"These training clips have no caption in MSRVTT_data.json: {some_of(uncaptioned)}.")
        offered: dict[str, Kind] = {
            record.target: record.target,
            "video": "video",
            "audio": "audio",
            "subtitle": "text",
        }
        seen = {record.target}.union(*(item.sources for items in splits.values() for item in items))
        kinds = {name: kind for name, kind in offered.items() if name in seen}
        return Corpus(splits, kinds, classes=self._classes(annotations, files) if record.classes else ())

    def _annotation_places(self, root: Path) -> list[Path]:
        if self.options.annotations:
            return [user_path("annotations", self.options.annotations, root)]
        name = self.spec.name
        own = [path for path in root.iterdir() if path.name.casefold() == name]  # as an archive unpacks
        return [root, root / "annotations", root / "annotations" / name, *own, root / f"{name}_data", root / "raw_data"]

    def _keep_protocol_captions(self, annotations: dict[str, list[Annotation]], count: int | None) -> None:
        if longer := [row for rows in annotations.values() for row in rows if count and len(row.captions) > count]:
            self.note(
                f"{len(longer):,} pictures have more than {count} captions. The protocol takes the first {count}."
            )
            for row in longer:
                del row.captions[count:]

    def _pictures(self, root: Path, unpacked: list[Path]) -> Locate:
        given = self.options.images
        index = MediaIndex([user_path("images", given, root)] if given else [root], ["image"])
        archived = MediaIndex(unpacked, ["image"])
        return lambda names: {"image": index.find(names) or archived.find(names)}

    def _clips(self, root: Path) -> Locate:
        def folders(kind: Kind) -> list[Path]:
            given = getattr(self.options, f"{kind}s")
            return [user_path(f"{kind}s", given, root)] if given else media_folders(root, kind)

        video, audio = folders("video") or hub.unpacked_archives(self.spec.record, root), folders("audio")
        if not video and not audio:  # a folder of annotations beside `videos/`
            video, audio = plainly_named_folders(root.parent, "video"), plainly_named_folders(root.parent, "audio")
        # In a folder of its own, sound may also be kept in a video container such as .mkv.
        videos, audios = (
            MediaIndex(video, ["video"]),
            MediaIndex(audio, ["audio"] if root in audio else ["audio", "video"]),
        )
        return lambda names: {"video": (clip := videos.find(names)), "audio": audios.find(names) or clip}

    def _item(self, row: Annotation, locate: Locate) -> Item:
        paths = locate([row.id, row.id.removeprefix("v_"), *row.other_names])
        sources: dict[str, Source] = {kind: Source(kind, path=path) for kind, path in paths.items() if path}
        if row.subtitle:
            sources["subtitle"] = Source("text", row.subtitle)
        captions = [" ".join(row.captions)] if self.spec.record.paragraphs else row.captions
        if self.spec.record.classes:
            if len(set(captions)) > 1:
                raise UsageError(f"{row.id} has more than one class: {some_of(captions)}.")
            captions = [self._prompt(captions[0])]
        return Item(row.id, tuple(captions), sources, {kind: "no file" for kind, path in paths.items() if not path})

    def _classes(self, annotations: dict[str, list[Annotation]], files: SplitFiles) -> list[str]:
        """Every class named anywhere, also by clips that are not here: fewer classes would be an easier task."""
        names = {label for rows in annotations.values() for row in rows for label in row.captions}
        if (listing := files["test"][1].with_name("classes.txt")).exists():
            names.update(map(tidy, read_lines(listing)))
        return sorted(map(self._prompt, names))

    def _prompt(self, name: str) -> str:
        return str(self.options.template.replace("{}", name))
