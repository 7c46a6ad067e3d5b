"""Files and folders that appear whole or not at all, whoever else is writing."""

import errno
import glob
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_NAME_LETTERS = 50  # of up to four bytes each, which keeps a draft's name within 255


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:_NAME_LETTERS]}.{uuid.uuid4().hex}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # these do not say where
            error.filename = error.filename or str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def remove_with_drafts(path: Path) -> None:
    """A writer that was killed leaves its draft behind."""
    for each in (path, *path.parent.glob(f".{glob.escape(path.name[:_NAME_LETTERS])}.*.partial")):
        each.unlink(missing_ok=True)


def build_folder_once(folder: Path, fill: Callable[[Path], None], is_whole: Callable[[], bool] = lambda: True) -> Path:
    """Return `folder`, first calling `fill` on an empty draft of it unless it exists."""
    with suppress(FileNotFoundError):  # another process may be replacing it
        if folder.exists() and is_whole():
            return folder
    from filelock import FileLock

    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if not (folder.exists() and is_whole()):
            shutil.rmtree(folder, ignore_errors=True)
            draft = folder.with_name(f".{folder.name}.partial")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            fill(draft)
            draft.rename(folder)
    return folder
