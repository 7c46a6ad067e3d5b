"""The words that name a split."""

from mmbench.tasks.fusion.options import plain_name

_SPLIT_WORDS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
SPLIT_OF = {word: split for split, words in _SPLIT_WORDS.items() for word in words}


def take_split(name: str) -> tuple[str | None, str]:
    """`Train/Audio` or `audio_train` as ("train", "audio"). A name with no such word has no split."""
    words = plain_name(name).split("_")
    for index, word in enumerate(words):
        if word in SPLIT_OF:
            return SPLIT_OF[word], "_".join(words[:index] + words[index + 1 :])
    return None, "_".join(words)
