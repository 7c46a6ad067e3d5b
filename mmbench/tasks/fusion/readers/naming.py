"""Finding the split in an array's or a file's name."""

from mmbench.tasks.fusion.options import plain_name
from mmbench.tasks.splits import SPLIT_OF


def take_split(name: str) -> tuple[str | None, str]:
    """`Train/Audio` or `audio_train` as ("train", "audio"). A name with no such word has no split."""
    words = plain_name(name).split("_")
    for index, word in enumerate(words):
        if word in SPLIT_OF:
            return SPLIT_OF[word], "_".join(words[:index] + words[index + 1 :])
    return None, "_".join(words)
