"""A sheet of a run's true and predicted boxes, worst first."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmbench.media.image import read_picture
from mmbench.tasks.grounding.scenes import Expression, Scene
from mmbench.tasks.grounding.scoring import overlaps, usable

_CELL, _CAPTION, _MARGIN, _COLUMNS = (320, 240), 58, 8, 4
# Told apart by brightness too, for readers who do not see red and green.
_TRUE, _PREDICTED = (0, 255, 140), (230, 0, 140)


class Case(NamedTuple):
    iou: float
    split: str
    scene: Scene
    expression: Expression
    box: Sequence[float] | None  # None if the method gave none that counts


def worst_first(predictions: Mapping[str, np.ndarray], scenes: Mapping[str, Sequence[Scene]]) -> list[Case]:
    """Among equally bad cases, every picture comes once before any comes again."""
    ranked = []
    for split, boxes in predictions.items():
        asked = [(scene, expression) for scene in scenes[split] for expression in scene.expressions]
        seen: dict[tuple[str, float], int] = {}
        for (scene, expression), iou, box, valid in zip(
            asked, overlaps(boxes, scenes[split]), boxes, usable(boxes), strict=True
        ):
            seen[scene.id, iou] = turn = seen.get((scene.id, iou), -1) + 1
            ranked.append(((iou, turn), Case(float(iou), split, scene, expression, box.tolist() if valid else None)))
    return [case for _, case in sorted(ranked, key=lambda pair: pair[0])]


def draw_sheet(cases: Sequence[Case], title: str) -> Image.Image:
    step, font = (_CELL[0] + _MARGIN, _CELL[1] + _CAPTION + _MARGIN), ImageFont.load_default(14)
    sheet = Image.new("RGB", (_COLUMNS * step[0] + _MARGIN, -(-len(cases) // _COLUMNS) * step[1] + 30), "white")
    pen = ImageDraw.Draw(sheet)
    pen.text((_MARGIN, 7), f"{title}. True boxes are green, predicted ones magenta.", "black", font)
    for number, case in enumerate(cases):
        left, top = _MARGIN + number % _COLUMNS * step[0], 30 + number // _COLUMNS * step[1]
        sheet.paste(picture := _with_boxes(case), (left, top))
        score = f"IoU {case.iou:.2f}" if case.box else "no usable box"
        lines = [f"{case.split} {case.scene.id[-22:]}: {score}", *textwrap.wrap(case.expression.text, 44, max_lines=2)]
        pen.multiline_text((left, top + picture.height + 3), "\n".join(lines), "black", font)
    return sheet


def _with_boxes(case: Case) -> Image.Image:
    picture = read_picture(case.scene.source)
    scale = min(_CELL[0] / picture.width, _CELL[1] / picture.height)
    picture = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
    pen, last = ImageDraw.Draw(picture), [picture.width - 1, picture.height - 1] * 2
    for boxes, colour, width in ((case.expression.boxes, _TRUE, 4), ([case.box] if case.box else [], _PREDICTED, 2)):
        for box in boxes:
            pen.rectangle((scale * np.array(box)).clip(0, last).tolist(), outline=colour, width=width)
    return picture
