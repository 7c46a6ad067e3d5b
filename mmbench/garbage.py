"""Importing torch, and reading a large dataset's lists, make millions of objects that stay. None of them is garbage."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            # This makes every object old at once, where the next collections would search them all twice.
            with out_of_sight():
                gc.enable()


@contextmanager
def out_of_sight() -> Iterator[None]:
    """Collections in here pass over the objects that exist already. A caller's own `gc.freeze` is left as it is."""
    if ours := not gc.get_freeze_count():
        gc.freeze()
    try:
        yield
    finally:
        if ours:
            gc.unfreeze()


def skip_last_collection() -> None:
    """Python would search all of torch on its way out. But Triton reports what is left uncollected, as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()
