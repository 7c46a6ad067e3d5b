"""The tasks that read a manifest: a user's own, or a generated one."""

import json
from abc import abstractmethod
from pathlib import Path
from typing import Any

from mmbench.errors import some_of
from mmbench.tasks.generated import generated_folder
from mmbench.tasks.retrieval.corpus import Corpus
from mmbench.tasks.retrieval.manifest import find_manifest, read_manifest
from mmbench.tasks.retrieval.task import RetrievalTask
from mmbench.tasks.splits import SPLITS


class ManifestTask(RetrievalTask):
    def read(self, data: Path | None) -> Corpus:
        corpus = read_manifest(find_manifest(data), self.options.modalities or ())
        if unused := corpus.unused_columns:
            self.note(f"These columns are not used unless task.modalities names them: {some_of(unused)}.")
        return corpus


class GeneratedTask(RetrievalTask):
    @abstractmethod
    def generate(self, sizes: list[int], folder: Path) -> list[dict[str, Any]]:
        """Write the media for splits of these sizes, and return the manifest's rows."""

    def read(self, data: Path | None) -> Corpus:
        sizes = [getattr(self.options, f"{split}_items") for split in SPLITS]

        def fill(folder: Path) -> None:
            (folder / "manifest.jsonl").write_text(
                "".join(f"{json.dumps(row)}\n" for row in self.generate(sizes, folder))
            )

        return read_manifest(generated_folder(self.spec, fill, *sizes) / "manifest.jsonl")
