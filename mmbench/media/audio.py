"""Decoding sound, from an audio file or a video's track."""

import math
from pathlib import Path

import av
import numpy as np

from mmbench.media.container import open_media, require_whole
from mmbench.media.sources import MediaError


def read_sound(path: Path, sample_rate: int, max_seconds: float | None = None) -> np.ndarray:
    """The mean of all channels at `sample_rate`, as float32."""
    limit = math.inf if max_seconds is None else math.ceil(max_seconds * sample_rate)
    with open_media(path) as container:
        if not container.streams.audio:
            raise MediaError(path, "it has no audio track")
        stream = container.streams.audio[0]
        resampler = av.AudioResampler(format="fltp", rate=sample_rate)
        pieces, samples = [], 0
        for frame in container.decode(stream):
            for piece in resampler.resample(frame):
                pieces.append(piece.to_ndarray().mean(axis=0))
                samples += piece.samples
            if samples >= limit:
                return np.concatenate(pieces)[: int(limit)]
        pieces += [piece.to_ndarray().mean(axis=0) for piece in resampler.resample(None)]
        if not pieces:
            raise MediaError(path, "its audio track is empty")
        sound = np.concatenate(pieces)
        # Other formats may only estimate their length from the bit rate.
        if container.format.name.startswith(("mov", "flac")):
            require_whole(path, stream, len(sound) / sample_rate)
        return sound
