"""Decoding only the frames that are wanted."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer
from PIL import Image

from mmbench.media.container import open_media, require_whole
from mmbench.media.sources import MediaError

# Containers whose packets carry the time at which each frame is shown, and which seek exactly.
_INDEXED_FORMATS = ("mov", "matroska")


@dataclass(frozen=True)
class Timeline:
    """A video's frames, found by reading packets without decoding them."""

    stamps: list[int]  # of every shown frame, in order
    keyframes: list[int]
    size: tuple[int, int]


def read_frames(path: Path, choose: Callable[[Sequence[float]], list[int]]) -> list[Image.Image]:
    """The upright RGB frames at the indices that `choose` picks from the frames' times in seconds."""
    with open_media(path) as container:
        timeline = read_timeline(path, container)
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1  # clips are decoded side by side instead
        if container.format.name.startswith(_INDEXED_FORMATS) and stream.time_base:
            tick = stream.time_base
            indices = choose(
                [(stamp - timeline.stamps[0]) * tick.numerator / tick.denominator for stamp in timeline.stamps]
            )
            found = dict(_seek_to(container, timeline, sorted(set(indices))))
            if len(found) == len(set(indices)):
                return [found[index] for index in indices]
    # Packets and frames do not pair up in this file, so count the frames by decoding them.
    times = [time for time, _ in _every_frame(path)]
    if not times:
        raise MediaError(path, "it has no frames")
    indices = choose(times)
    found = {index: _upright(frame) for index, (_, frame) in enumerate(_every_frame(path)) if index in indices}
    return [found[index] for index in indices]


def read_timeline(path: Path, container: InputContainer) -> Timeline:
    if not container.streams.video:
        raise MediaError(path, "it has no video track")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise MediaError(path, "its video codec is unknown")
    stamps, keyframes, end = [], [], 0
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise MediaError(path, "it is damaged or cut short")
        if packet.size:
            stamp = packet.pts if packet.pts is not None else packet.dts or 0
            end = max(end, stamp + (packet.duration or 0))
            if packet.is_keyframe:
                keyframes.append(stamp)
            if not packet.is_discard:
                stamps.append(stamp)
    if not stamps:
        raise MediaError(path, "it has no frames")
    if stream.time_base:
        require_whole(path, stream, float((end - min(stamps)) * stream.time_base))
    return Timeline(sorted(stamps), sorted(keyframes), (stream.codec_context.width, stream.codec_context.height))


def _seek_to(container: InputContainer, timeline: Timeline, indices: list[int]) -> Iterator[tuple[int, Image.Image]]:
    """Yield the frames at sorted `indices`, and stop early if one is not where the timeline says."""
    stream = container.streams.video[0]
    wanted = {timeline.stamps[index] for index in indices}

    def decode() -> Iterator[av.VideoFrame]:
        for packet in container.demux(stream):
            # Frames that nothing refers to need no decoding unless they are wanted.
            stream.codec_context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            yield from packet.decode()

    frames: Iterator[av.VideoFrame] = iter(())
    position = None
    for index in indices:
        target = timeline.stamps[index]
        before = bisect.bisect_right(timeline.keyframes, target)
        keyframe = timeline.keyframes[before - 1] if before else timeline.stamps[0]
        if position is None or keyframe > position:
            container.seek(keyframe, stream=stream)
            frames = decode()
        frame = next((frame for frame in frames if frame.pts is None or frame.pts >= target), None)
        if frame is None or frame.pts != target:
            return
        position = target
        yield index, _upright(frame)


def _every_frame(path: Path) -> Iterator[tuple[float, av.VideoFrame]]:
    with open_media(path) as container:
        stream = container.streams.video[0]
        rate = float(stream.average_rate or stream.guessed_rate or 25)
        for index, frame in enumerate(container.decode(stream)):
            yield index / rate, frame


def _upright(frame: av.VideoFrame) -> Image.Image:
    picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture
