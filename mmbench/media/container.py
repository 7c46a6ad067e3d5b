"""Opening a file with PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.container import InputContainer

from mmbench.media.sources import MediaError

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
            yield container
    except av.FFmpegError as error:
        raise MediaError(path, error.strerror or type(error).__name__) from error


def require_whole(path: Path, stream: av.stream.Stream, seconds_found: float) -> None:
    """Refuse a stream that ends well before its header says, as an interrupted download does."""
    if stream.duration and stream.time_base:
        declared = float(stream.duration * stream.time_base)
        if seconds_found < declared - max(1.0, 0.05 * declared):
            raise MediaError(path, f"it is cut short, at {seconds_found:.1f} of {declared:.1f} s")
