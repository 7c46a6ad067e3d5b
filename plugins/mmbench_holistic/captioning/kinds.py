"""The kinds of caption, the question that asks for each, and which model answers it."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mmbench import UsageError
from mmbench.pipelines import Answer, Question

ORIGINAL = "original"


class Kind(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    question: str = Field(min_length=1)
    opening: str = ""
    keep: Literal["all", "sentence", "list"] = "all"  # of the answer: its first sentence, or that without repeats

    def caption(self, answer: Answer) -> Answer:
        """An answer that ran on past the part that is kept does not count as truncated."""
        text = answer.text.lstrip(":,;-* ") or answer.text
        if self.keep == "all":
            return Answer(text, answer.truncated)
        first, *rest = re.split(r"(?<=[^\W\d]{2}[.!?])\s", text, maxsplit=1)
        if self.keep == "list":
            entries = [entry.strip(" .").lower() for entry in first.split(",")]
            whole = entries[:-1] if answer.truncated and not rest else entries  # the last may be half a word
            first = ", ".join(dict.fromkeys(filter(None, whole))) or first
        return Answer(first, answer.truncated and not rest)


KINDS = {
    "details": Kind(
        question="Describe everything that can be seen in this picture, in detail.", opening="The picture shows"
    ),
    "nouns": Kind(
        question="Name the objects in this picture. Answer with nouns only, separated by commas.",
        opening="Nouns:",
        keep="list",
    ),
    "background": Kind(
        question="Describe only the setting behind the main subject, in one sentence.",
        opening="The background shows",
        keep="sentence",
    ),
    "main-object": Kind(
        question="Which person, animal or object is this picture about? Describe only that, in one sentence.",
        opening="The picture is about",
        keep="sentence",
    ),
    "style": Kind(
        question="Describe the mood, the light and the colours of this picture in one sentence. "
        "Do not name any object.",
        opening="The overall look is",
        keep="sentence",
    ),
}


@dataclass(frozen=True)
class Slot:
    """One place in each picture's list of captions."""

    name: str
    kind: Kind
    model: int  # which of the job's models answers

    @property
    def question(self) -> Question:
        return Question(self.kind.question, self.kind.opening)


def read_kinds(path: Path) -> dict[str, Kind]:
    """A TOML file with a table for each kind."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the questions in {path}: {error}.") from None
    kinds = {}
    for name, table in tables.items():
        try:
            kinds[name] = Kind.model_validate(table)
        except ValidationError as error:
            problem = error.errors()[0]
            raise UsageError(f"{path}, {'.'.join(map(str, [name, *problem['loc']]))}: {problem['msg']}.") from None
    if not kinds or ORIGINAL in kinds:
        raise UsageError(f"{path} needs a table such as [details] for each kind, none of them called {ORIGINAL}.")
    return kinds


def choose_slots(offered: Mapping[str, Kind], names: Sequence[str], models: Sequence[str]) -> list[Slot]:
    """Each model answers each question. Several models ask for the first kind alone unless others are named."""
    if unknown := [name for name in names if name not in offered]:
        raise UsageError(f"Unknown kind {unknown[0]!r}. Choices: {', '.join(offered)}.")
    if len(set(models)) < len(models):
        raise UsageError("Two of the models have the same name, so their captions could not be told apart.")
    chosen = list(dict.fromkeys(names)) or list(offered)[: None if len(models) == 1 else 1]
    return [
        Slot(name if len(models) == 1 else f"{name}@{model}", offered[name], index)
        for index, model in enumerate(models)
        for name in chosen
    ]
