"""The three splits, and the words that users have for them."""

from mmbench.errors import UsageError

SPLITS = ("train", "val", "test")
_WORDS = {"train": ("train", "training"), "val": ("val", "valid", "validation", "dev"), "test": ("test", "testing")}
SPLIT_OF = {word: split for split, words in _WORDS.items() for word in words}


def held_out_count(total: int) -> int:
    """How many training items choose the epoch where there is no split for that: a tenth, and at most 500."""
    if total < 4:
        raise UsageError(f"{total} training items are too few: it takes 2 to train on and 2 to validate.")
    return min(500, max(2, round(total * 0.1)))
