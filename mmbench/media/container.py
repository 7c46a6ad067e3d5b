"""Opening a file with PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.container import InputContainer

from mmbench.media.sources import MediaError

MOST_HOURS, MOST_SIDE = 24, 16_384

# A playlist saved as .mp4 must not make FFmpeg read other files or the network.
_PLAIN_MEDIA_ONLY = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg,gif,h264,hevc,m4v,wav,w64,mp3,flac,aac",
}


@contextmanager
def open_media(path: Path) -> Iterator[InputContainer]:
    """Any FFmpeg error inside the block becomes a `MediaError` that names the file."""
    try:
        with av.open(str(path.absolute()), container_options=_PLAIN_MEDIA_ONLY) as container:
            _check_size(path, container)
            yield container
    except av.FFmpegError as error:
        raise MediaError(path, error.strerror or type(error).__name__) from error


def _check_size(path: Path, container: InputContainer) -> None:
    if (hours := (container.duration or 0) / av.time_base / 3600) > MOST_HOURS:
        raise MediaError(path, f"it lasts {hours:,.0f} hours, and the limit is {MOST_HOURS}")
    for codec in (stream.codec_context for stream in container.streams.video):
        if codec and max(codec.width, codec.height) > MOST_SIDE:
            raise MediaError(
                path, f"its frames are {codec.width}x{codec.height}, and the limit is {MOST_SIDE:,} a side"
            )


def require_whole(path: Path, stream: av.stream.Stream, seconds_found: float) -> None:
    """Refuse a stream that ends well before its header says, as an interrupted download does."""
    if stream.duration and stream.time_base:
        declared = float(stream.duration * stream.time_base)
        if seconds_found < declared - max(1.0, 0.05 * declared):
            raise MediaError(path, f"it is cut short, at {seconds_found:.1f} of {declared:.1f} s")
