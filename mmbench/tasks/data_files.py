"""Opening pickles, NumPy files and HDF5 files as data. Nothing in them is run."""

import collections
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mmbench.errors import UsageError


def files_under(folder: Path, *suffixes: str) -> list[Path]:
    """Files with these suffixes in any letter case, leaving out hidden ones such as macOS adds to archives."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.casefold() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    )


def named_files(folder: Path, *endings: str) -> dict[str, Path]:
    """The one file under `folder` for each of these path endings, or nothing if there is none at all."""
    candidates = files_under(folder, *{Path(ending).suffix for ending in endings})
    found = {end: [path for path in candidates if path.as_posix().casefold().endswith(end)] for end in endings}
    if not any(found.values()):
        return {}
    for ending, paths in found.items():
        if len(paths) != 1:
            raise UsageError(f"{folder} must hold one {ending}, but has {len(paths)}. It needs {', '.join(endings)}.")
    return {ending: paths[0] for ending, paths in found.items()}


# HDF5 and zipfile report some damage as a RuntimeError.
_DAMAGE = (OSError, EOFError, ValueError, TypeError, IndexError, RuntimeError, zipfile.BadZipFile, zlib.error)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file if it is damaged, or lacks something that its layout should have."""
    try:
        yield
    except KeyError as error:
        raise UsageError(f"{path} lacks an entry that its layout needs: {error.args[0]}.") from error
    except MemoryError as error:
        raise UsageError(f"{path} does not fit in memory.") from error
    except _DAMAGE as error:
        if isinstance(error, ValueError) and "pickle" in str(error):
            raise UsageError(
                f"{path} holds pickled Python objects or is no NumPy file, so loading it could run code. "
                "Save plain arrays: pad sequences to one length, and give text the dtype str."
            ) from error
        raise UsageError(f"Cannot read {path}; it is damaged, cut short or in another layout: {error}") from error


def as_text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _empty_array(*_: Any) -> np.ndarray:
    return np.empty(0)


def _as_bytes(text: str, _: str) -> bytes:
    return text.encode("latin1")


_NUMPY = {
    # A pickle names the class only to pass it to `_reconstruct`. Called itself, it could read any memory as objects.
    ("numpy", "ndarray"): "ndarray",
    ("numpy", "dtype"): np.dtype,
    ("numpy._core.multiarray", "_reconstruct"): _empty_array,
    ("numpy._core.multiarray", "scalar"): np.float32(0).__reduce__()[0],
    ("numpy._core.numeric", "_frombuffer"): np.zeros(1).__reduce_ex__(5)[0],
}
_ALLOWED: dict[tuple[str, str], Any] = {
    **_NUMPY,
    **{("builtins", kind.__name__): kind for kind in (list, tuple, dict, set, frozenset, bytes, bytearray)},
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("collections", "defaultdict"): collections.defaultdict,
    ("_codecs", "encode"): _as_bytes,  # how protocol 2 writes bytes
}


class _DataUnpickler(pickle.Unpickler):
    path: Path
    arrays: bool

    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy.core", "numpy._core").replace("__builtin__", "builtins"), name
        if key not in _ALLOWED or not self.arrays:
            raise UsageError(
                f"{self.path} asks for {module}.{name}, which could run code. "
                f"Only {'NumPy arrays and ' * self.arrays}plain containers are loaded from this pickle."
            )
        return _ALLOWED[key]


def load_pickle(path: Path, arrays: bool = True) -> Any:
    """Without `arrays`, it may name no class or function at all."""
    with reading(path), path.open("rb") as file:
        unpickler = _DataUnpickler(file, encoding="latin1" if arrays else "utf-8")  # as Python 2 wrote them
        unpickler.path, unpickler.arrays = path, arrays
        try:
            return unpickler.load()
        except (EOFError, pickle.UnpicklingError, AttributeError, ValueError, TypeError, OverflowError) as error:
            if isinstance(error, EOFError) or "truncated" in str(error):
                size = path.stat().st_size
                raise UsageError(f"{path} is truncated: it ends after {size:,} bytes. Download it again.") from error
            raise UsageError(
                f"{path} is not a pickle of {'arrays' if arrays else 'plain data'} ({error}). Did its download fail?"
            ) from error
