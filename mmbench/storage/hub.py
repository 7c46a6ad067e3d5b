"""Downloads from the Hugging Face hub. A finished one is reused without asking the hub again."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mmbench.console import note
from mmbench.errors import MMBenchError, UsageError
from mmbench.storage.atomic import write_atomically
from mmbench.storage.hashing import digest, read_memo
from mmbench.storage.locations import cache_folder


def split_revision(reference: str) -> tuple[str, str | None]:
    """`owner/name@revision` as its two parts."""
    repo, _, revision = reference.partition("@")
    return repo, revision or None


@contextmanager
def hub_errors(repo: str, remedy: str) -> Iterator[None]:
    """Turn any failure to fetch into one message. The hub's clients raise many unrelated types."""
    try:
        yield
    except MMBenchError:
        raise
    except Exception as error:
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise UsageError(f"Cannot fetch {repo} from the Hugging Face hub: {reason[:300]}\n{remedy}") from error


def snapshot(reference: str, repo_type: str, wanted: Sequence[str], extra: Sequence[str], remedy: str) -> Path:
    """The local folder of a repository: the first pattern in `wanted` that matches a file, and all of `extra`."""
    receipt_path = cache_folder("memo") / f"{digest('hub', reference, repo_type, wanted, extra)}.json"
    receipt = read_memo(receipt_path)
    if receipt and all(Path(receipt["folder"], name).exists() for name in receipt["files"]):
        return Path(receipt["folder"])
    from huggingface_hub import snapshot_download

    repo, revision = split_revision(reference)
    note(f"Fetching {repo} from the Hugging Face hub")
    with hub_errors(repo, remedy):
        for pattern in wanted:
            patterns = [pattern, *extra]
            folder = Path(snapshot_download(repo, repo_type=repo_type, revision=revision, allow_patterns=patterns))
            if any(folder.glob(pattern)):
                break
        else:
            raise FileNotFoundError(f"found no {' or '.join(wanted)}")
    files = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
    write_atomically(receipt_path, json.dumps({"folder": str(folder), "files": files}).encode())
    return folder
