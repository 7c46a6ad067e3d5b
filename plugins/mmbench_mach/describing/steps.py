"""What a model is shown and asked about one box, and what is kept of its answers."""

import re
from collections.abc import Sequence
from typing import Literal

from PIL import Image

from mmbench.pipelines import Answer, BoxedObject, Question

View = Literal["crop", "whole"]
UNLABELLED = "object"
_SMALLEST_SHARE = 0.0005  # a smaller box shows too little to sharpen its label
_SURROUNDINGS = 0.25
_PRONOUNS = {"it", "its", "they", "them", "their", "he", "him", "his", "she", "her", "which", "who"}
# A served model may vary the opening that it was asked for.
_LEAD_IN = re.compile(
    r"^(the (picture|image) (shows|is about) |(it|the \w+) is (?=an? ))?((an?|the|some|several|many) )?"
)
_LANGUAGES = {"zh": "Chinese", "de": "German", "es": "Spanish", "fr": "French", "ja": "Japanese", "ko": "Korean"}


def shown(thing: BoxedObject, view: View) -> Image.Image:
    x1, y1, x2, y2 = thing.box
    across, down = _SURROUNDINGS * (x2 - x1), _SURROUNDINGS * (y2 - y1)
    return thing.picture.open((x1 - across, y1 - down, x2 + across, y2 + down) if view == "crop" else ())


def sharpening(thing: BoxedObject, view: View) -> Question | None:
    (x1, y1, x2, y2), (width, height) = thing.box, thing.size
    if (x2 - x1) * (y2 - y1) < _SMALLEST_SHARE * width * height:
        return None
    place = "" if view == "crop" else f" in {_corners(thing)}"
    if not (label := thing.label):
        subject = f"is{place}" if place else "is this picture about"
        return Question(f"Who or what {subject}? Answer with a noun.", "It is a" if place else "The picture is about a")
    text = (
        f'What kind of {label} is this{place}? Answer with the most specific noun, or with "{label}" if you are unsure.'
    )
    return Question(text, f"The {label} is a")


def sharpened(thing: BoxedObject, answer: Answer) -> str:
    """A bare noun phrase, or the old label if the answer is none."""
    words = _bare(answer.text.partition(",")[0]).split()
    usable = 0 < len(words) <= 4 and any(word.isalpha() for word in words) and not _PRONOUNS & set(words)
    return " ".join(words) if usable else thing.label.lower() or UNLABELLED


def describing(thing: BoxedObject, view: View, label: str) -> Question:
    if view == "crop":
        # The opening's article keeps a small model to one noun phrase.
        opening = "The picture shows a" + " group of" * thing.crowd
        text = f"Describe the {label} in one sentence: its colour, and what it is doing or what is next to it."
        return Question(text, opening)
    return Question(
        f'Describe the "{label}" in {_corners(thing)} with one noun phrase and no punctuation: a determiner, what '
        "can be seen of it or around it, and that name. For a group give a vague quantity and no numeral. If the box "
        "holds only part of a group, say where that part is. If it is unclear, give a vague plural of the name."
    )


def described(thing: BoxedObject, view: View, answer: Answer, position: str) -> str:
    if view == "whole" or not (phrase := _bare(answer.text)):
        return _phrase(answer.text)
    if thing.crowd:
        return f"a group of {phrase.removeprefix('group of ')} {position}".strip()
    return f"{'an' if phrase[0] in 'aeio' else 'a'} {phrase} {position}".strip()


def position_among(thing: BoxedObject, alike: Sequence[BoxedObject]) -> str:
    """A crop hides where it lies, so the outermost of several objects with one label are placed by their boxes."""
    centres = [((each.box[0] + each.box[2]) / 2, (each.box[1] + each.box[3]) / 2) for each in alike]
    own = centres[next(place for place, each in enumerate(alike) if each is thing)]
    spreads = [max(values) - min(values) for values in zip(*centres, strict=True)]
    axis = int(spreads[1] > spreads[0])
    if not spreads[axis]:
        return ""
    values, words = (
        [centre[axis] for centre in centres],
        (("on the left", "on the right"), ("at the top", "at the bottom")),
    )
    middle = "in the middle" if len(alike) == 3 else ""
    return words[axis][0] if own[axis] == min(values) else words[axis][1] if own[axis] == max(values) else middle


def translating(phrase: str, language: str) -> Question:
    return Question(f"Translate into {_LANGUAGES.get(language, language)}. Give only the translation.\n\n{phrase}")


def rejection(phrase: str, answer: Answer, fewest_words: int) -> str | None:
    """Why a phrase is no use as an expression, or None."""
    words = phrase.split()
    if answer.truncated and len(_sentences(answer.text)) == 1:
        return "unfinished"
    if len(words) < fewest_words:
        return "short"
    # In "a plate with food on it", the pronoun means the plate. In "a dog next to it", it dangles.
    core = _phrase(answer.text).split() or words
    return "pronoun" if core[0] in _PRONOUNS or (core[-1] in _PRONOUNS and "with" not in core[:-2]) else None


def _corners(thing: BoxedObject) -> str:
    corners = ", ".join(str(round(1000 * value / thing.size[place % 2])) for place, value in enumerate(thing.box))
    return f"the box with the corners [{corners}] (in thousandths of the picture's width and height)"


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.!?;])\s", text)


def _bare(text: str) -> str:
    return _LEAD_IN.sub("", _phrase(text))


def _phrase(text: str) -> str:
    """The first sentence in lower case, without punctuation."""
    return " ".join(re.findall(r"\w+(?:['-]\w+)*", _sentences(text)[0].lower()))
