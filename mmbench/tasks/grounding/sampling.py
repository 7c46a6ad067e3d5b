"""Which expressions a picture gets: in a training step, and in the control that swaps them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mmbench.storage.hashing import digest
from mmbench.tasks.grounding.scenes import Box, Scene

Drawn = tuple[list[str], list[tuple[Box, int]]]  # the texts, and each box with the place of its text


def every_expression(scene: Scene) -> Drawn:
    boxes = [(box, place) for place, each in enumerate(scene.expressions) for box in each.boxes]
    return [each.text for each in scene.expressions], boxes


def draw_expressions(scene: Scene, count: int, others: Sequence[str], rng: np.random.Generator) -> Drawn:
    """One expression for each object, since a cell can serve only one, and then negatives from `others`."""
    meant: dict[str, dict[Box, None]] = defaultdict(dict)  # a text that two objects share means both
    for expression in scene.expressions:
        meant[expression.text] |= dict.fromkeys(expression.boxes)
    texts: list[str] = []
    boxes: dict[Box, int] = {}
    for text in map(list(meant).__getitem__, rng.permutation(len(meant))):
        if len(texts) < count and not meant[text].keys() & boxes.keys():
            boxes |= dict.fromkeys(meant[text], len(texts))
            texts.append(text)
    drawn = rng.choice(len(others), min(len(others), count + len(meant)), replace=False)
    negatives = [others[row] for row in drawn.tolist() if others[row] not in meant]
    return [*texts, *negatives][:count], list(boxes.items())


def swapped_texts(scenes: Sequence[Scene], seed: int) -> list[list[str]]:
    """Each picture gets the expressions of the next in a random circle, as many as it has itself."""
    circle = np.argsort([digest("partner", seed, scene.id) for scene in scenes])
    partners = [scenes[row].expressions for row in np.roll(circle, -1)[circle.argsort()].tolist()]
    return [
        [theirs[place % len(theirs)].text for place in range(len(scene.expressions))]
        for scene, theirs in zip(scenes, partners, strict=True)
    ]
