"""The three splits, and the words that users have for them."""

from collections import Counter
from collections.abc import Mapping

from mmbench.errors import UsageError

SPLITS = ("train", "val", "test")
_WORDS = {"train": ("train", "training"), "val": ("val", "valid", "validation", "dev"), "test": ("test", "testing")}
SPLIT_OF = {word: split for split, words in _WORDS.items() for word in words}


def held_out_count(total: int) -> int:
    """How many training items choose the epoch where there is no split for that: a tenth, and at most 500."""
    if total < 4:
        raise UsageError(f"{total} training items are too few: it takes 2 to train on and 2 to validate.")
    return min(500, max(2, round(total * 0.1)))


def shares_of_limit(sizes: Mapping[str, int], limit: int | None) -> dict[str, int]:
    """How many pictures each test set keeps, if `limit` are taken from the sets in turn."""
    if limit is None:
        return dict(sizes)
    if limit < len(sizes):
        raise UsageError(f"--limit must be at least {len(sizes)}, to leave a picture in each of {', '.join(sizes)}.")
    turns = sorted((turn, name) for name, size in sizes.items() for turn in range(min(limit, size)))
    taken = Counter(name for _, name in turns[:limit])
    return {name: taken[name] for name in sizes}
