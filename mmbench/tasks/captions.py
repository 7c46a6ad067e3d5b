"""Captions of several kinds. A caption's place in its image's list is its kind."""

from collections.abc import Sequence
from typing import NamedTuple

from mmbench.tasks.tabular import Record

CAPTION_KEYS = ("caption", "captions", "text", "sentence", "desc", "description")


class CaptionKinds(NamedTuple):
    names: tuple[str, ...]
    models: tuple[str, ...] = ()  # those that generated any of the captions
    declared: bool = False  # False if the places have only numbers for names


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def row_kinds(record: Record, caption_keys: Sequence[str]) -> CaptionKinds | None:
    """What a row says of its captions, if it gives them as a list."""
    if not isinstance(captions := record.first(caption_keys), list):
        return None
    credit = record.first(["generated_by"])
    models = tuple(sorted({str(name) for name in (credit if isinstance(credit, list) else [credit]) if name}))
    if not isinstance(record.first(["kinds"]), list):
        return CaptionKinds(numbered(len(captions)), models)
    names = tuple(record.texts("kinds"))
    if len(names) != len(captions) or len(set(names)) < len(names):
        raise record.error(f"there are {len(captions)} captions for the kinds {', '.join(names)}; each needs one")
    return CaptionKinds(names, models, declared=True)


def mismatch(first: CaptionKinds | None, other: CaptionKinds | None) -> str:
    """Why two rows cannot be in one set of captions with kinds, or nothing if they can."""

    def described(kinds: CaptionKinds | None) -> str:
        if kinds is None:
            return "no list of captions"
        return f"the kinds {', '.join(kinds.names)}" if kinds.declared else f"{len(kinds.names)} captions"

    if (first and first.names) == (other and other.names):
        return ""
    return f"it has {described(other)}, but the first has {described(first)}; a missing caption shifts every later kind"


def joined(first: CaptionKinds | None, other: CaptionKinds | None) -> CaptionKinds | None:
    """The kinds of two rows that match, with the models of both."""
    return first and other and first._replace(models=tuple(sorted({*first.models, *other.models})))
