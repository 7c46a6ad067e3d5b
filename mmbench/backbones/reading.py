"""From an input to its parts: decoded, sampled and preprocessed for a tower."""

import random
import re

from mmbench.backbones.towers import AudioTower, ImageTower, Part, TextTower, Tower
from mmbench.media.audio import read_sound
from mmbench.media.image import augment, read_picture, resized_crop
from mmbench.media.sampling import Sampling, segment_indices
from mmbench.media.sources import Source
from mmbench.media.video import read_frames


def effective_view(source: Source, view: int) -> int:
    """View 0 is the plain input. Only pictures have others."""
    return view if source.kind in ("image", "video") else 0


def read_parts(tower: Tower, source: Source, sampling: Sampling, view: int = 0) -> list[Part]:
    """Decode and preprocess one input. A view is keyed by the file's content, never by its batch."""
    if isinstance(tower, TextTower):
        return _pieces(tower, source.text) if sampling.long_texts == "mean" else [tower.prepare(source.text)]
    assert source.path is not None
    if isinstance(tower, AudioTower):
        sound = read_sound(source.path, tower.sample_rate, sampling.max_seconds)
        # Codecs pad the end by a few milliseconds, which must not count as a window of its own.
        count = max(1, -(-(len(sound) - tower.sample_rate // 4) // tower.window))
        chosen = sorted(set(segment_indices(count, sampling.audio_windows)))
        return [tower.prepare(sound[index * tower.window : (index + 1) * tower.window]) for index in chosen]
    assert isinstance(tower, ImageTower)
    rng = random.Random(f"{source.content} {view}") if view else None
    if source.kind == "video":
        pictures = read_frames(source.path, lambda times: sampling.frame_indices(times, rng))
    else:
        pictures = [read_picture(source)]
    if rng and sampling.crops == "wide":
        return [tower.prepare(resized_crop(picture, tower.size, rng), "squash") for picture in pictures]
    return [tower.prepare(picture, sampling.resize) for picture in (augment(pictures, rng) if rng else pictures)]


def _pieces(tower: TextTower, text: str) -> list[Part]:
    """Pieces that each fit, by halving at the sentence end nearest the middle, or else between words."""
    if not (whole := tower.prepare(text)).truncated or len(text) < 2:
        return [whole]
    cuts = [m.end() for m in re.finditer(r"[.!?] ", text)] or [m.end() for m in re.finditer(" ", text)]
    cut = min(cuts or [len(text) // 2], key=lambda place: abs(2 * place - len(text)))
    return _pieces(tower, text[:cut].strip()) + _pieces(tower, text[cut:].strip())
