"""The `retrieval` task: a user's own manifest."""

from pathlib import Path

from mmbench.errors import UsageError, some_of
from mmbench.tasks.retrieval.corpus import Corpus
from mmbench.tasks.retrieval.manifest import find_manifest, read_manifest
from mmbench.tasks.retrieval.task import RetrievalTask


class ManifestTask(RetrievalTask):
    def read(self, data: Path | None) -> Corpus:
        corpus = read_manifest(path := find_manifest(data), self.options.modalities or ())
        if "test" not in corpus.splits:
            raise UsageError(f"{path} has no row whose split is test. To train on it for another task, see task.train.")
        if unused := corpus.unused_columns:
            self.note(f"These columns are not used unless task.modalities names them: {some_of(unused)}.")
        return corpus
