"""Finds a dataset's annotation files and media inside the folder that the user named."""

from collections.abc import Sequence
from pathlib import Path

from mmbench.errors import UsageError, some_of
from mmbench.media.sources import Kind, kind_of
from mmbench.tasks.retrieval.catalogue import Layout
from mmbench.tasks.splits import SPLITS

SplitFiles = dict[str, tuple[str, Path]]  # by split: the reader and the file


def user_path(option: str, value: str, root: Path) -> Path:
    """A path from an option: inside the dataset's folder, else as given."""
    for path in (root / Path(value).expanduser(), Path(value)):
        if path.exists():
            return path.resolve()
    raise UsageError(f"task.{option}={value} exists neither in {root} nor in the current folder.")


def find_split_files(layouts: Sequence[Layout], places: Sequence[Path]) -> SplitFiles:
    """The first layout with a test list decides. If it has no training list, a later one may supply that."""
    if places[0].is_file():
        return {"test": (_layout_for(layouts, places[0]).reader, places[0])}
    found: SplitFiles = {}
    for layout in layouts:
        for folder in filter(Path.is_dir, places):
            files = {
                split: (layout.reader, path) for split in SPLITS if (path := _find(folder, getattr(layout, split)))
            }
            if ("test" in found and "train" in files) or ("test" in files and not found):
                found = files | found
            if "train" in found:
                return found
    if not found:
        names = " or ".join(dict.fromkeys(layout.test for layout in layouts))
        raise UsageError(f"Found no test list in {places[0]}: expected {names}. See --data and task.annotations.")
    return found


def _layout_for(layouts: Sequence[Layout], file: Path) -> Layout:
    by_name = [layout for layout in layouts if layout.test.casefold() == file.name.casefold()]
    by_format = [layout for layout in layouts if layout.test.endswith(".csv") == (file.suffix.casefold() == ".csv")]
    if not by_format:
        raise UsageError(f"{file} should be a JSON file in the GRAM/VAST layout.")
    return (by_name or by_format)[0]


def _find(folder: Path, name: str | None) -> Path | None:
    """The file of that name in any letter case, or else the only one like `descs_ret_test.first200.json`."""
    if name is None:
        return None
    files = {path.name.casefold(): path for path in folder.iterdir()}
    stem, _, suffix = name.casefold().rpartition(".")
    if (exact := files.get(name.casefold())) is not None:
        return exact
    variants = sorted(path for key, path in files.items() if key.startswith(f"{stem}.") and key.endswith(f".{suffix}"))
    if len(variants) > 1:
        raise UsageError(f"{folder} has no {name}, but {some_of(path.name for path in variants)}. Rename one.")
    return variants[0] if variants else None


def media_folders(root: Path, kind: Kind) -> list[Path]:
    """`videos/`, else folders such as `MSRVTT_Videos/`, else the folder itself if the files lie there."""
    if exact := plainly_named_folders(root, kind):
        return exact
    names = {path: path.name.casefold() for path in sorted(root.iterdir())}
    # `videos_without_audio` holds video.
    similar = [
        p for p, name in names.items() if kind in name and (kind == "video" or "video" not in name) and p.is_dir()
    ]
    if similar:
        return similar
    return [root] if any(kind_of(name) == kind for name in names.values()) else []


def plainly_named_folders(root: Path, kind: Kind) -> list[Path]:
    names = {kind, f"{kind}s", *(["clips"] if kind == "video" else [])}
    return [path for path in sorted(root.iterdir()) if path.name.casefold() in names and path.is_dir()]
