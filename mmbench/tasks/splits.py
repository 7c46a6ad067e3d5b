"""The three splits, and the words that users have for them."""

SPLITS = ("train", "val", "test")
_WORDS = {"train": ("train", "training"), "val": ("val", "valid", "validation", "dev"), "test": ("test", "testing")}
SPLIT_OF = {word: split for split, words in _WORDS.items() for word in words}
