"""Decoding pictures and depth maps, and cropping them for training."""

import io
import math
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from mmbench.media.sources import MediaError, Source

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF")


def read_picture(source: Source, small: bool = False) -> Image.Image:
    assert source.path is not None
    picture = read_image(source.path, source.data, small)
    if not source.crop:
        return picture
    # At least one pixel, and inside the picture, whatever a detector proposed.
    left, top = (min(max(0, start), side - 1) for start, side in zip(source.crop, picture.size, strict=False))
    right, bottom = source.crop[2:]
    return picture.crop(
        (left, top, min(max(right, left + 1), picture.width), min(max(bottom, top + 1), picture.height))
    )


def read_image(path: Path, data: bytes = b"", small: bool = False) -> Image.Image:
    """An upright RGB picture. Depth maps (16-bit, float or a 2-D .npy) become grey over their own range.

    `data` stands in for the file's content. `small` lets a JPEG decode at an eighth of its size, to check it quickly.
    """
    return _read(path, data, small)[0]


def checked_size(path: Path) -> tuple[int, int]:
    """That of `read_image`'s picture. It fails where that does, and is quicker."""
    return _read(path, b"", small=True)[1]


def _read(path: Path, data: bytes, small: bool) -> tuple[Image.Image, tuple[int, int]]:
    file = io.BytesIO(data) if data else path
    try:
        if path.suffix.lower() == ".npy":
            return (picture := _grey(np.load(file, allow_pickle=False))), picture.size
        with Image.open(file, formats=_FORMATS) as stored:
            width, height = stored.size
            drafted = small and stored.draft(None, (1, 1))
            on_its_side = drafted and stored.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            picture = ImageOps.exif_transpose(stored)
        size = (height, width) if on_its_side else (width, height) if drafted else picture.size
        if picture.mode.startswith(("I", "F")):
            return _grey(np.asarray(picture)), size
        if picture.has_transparency_data:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return picture.convert("RGB"), size
    except Image.UnidentifiedImageError as error:
        raise MediaError(path, "it is not a picture in a known format") from error
    except (OSError, ValueError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        raise MediaError(path, str(error)) from error


def _grey(values: np.ndarray) -> Image.Image:
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    if values.ndim != 2 or values.dtype.kind not in "buif":
        raise ValueError(f"expected a 2-D map of numbers, found {values.dtype} of shape {values.shape}")
    values = values.astype(np.float64)
    known = np.isfinite(values)  # sensors mark holes with NaN or infinity
    if not known.any():
        raise ValueError("it holds no finite value")
    low, high = values[known].min(), values[known].max()
    scaled = (np.where(known, values, low) - low) * (255 / ((high - low) or 1))
    return Image.fromarray(scaled.round().astype(np.uint8)).convert("RGB")


def augment(pictures: Sequence[Image.Image], rng: random.Random) -> list[Image.Image]:
    """One random crop of 80 to 100% of the area, and perhaps a flip, applied alike to all of a clip's frames."""
    side, across, down = math.sqrt(rng.uniform(0.8, 1)), rng.random(), rng.random()
    flip = rng.random() < 0.5
    views = []
    for picture in pictures:
        width, height = max(1, round(picture.width * side)), max(1, round(picture.height * side))
        left, top = round((picture.width - width) * across), round((picture.height - height) * down)
        view = picture.crop((left, top, left + width, top + height))
        views.append(ImageOps.mirror(view) if flip else view)
    return views


def resized_crop(picture: Image.Image, size: tuple[int, int], rng: random.Random) -> Image.Image:
    """Inception's crop, of 8 to 100% of the area and sides between 3:4 and 4:3, resized and perhaps flipped."""
    for _ in range(10):
        area, aspect = rng.uniform(0.08, 1) * picture.width * picture.height, (4 / 3) ** rng.uniform(-1, 1)
        width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < width <= picture.width and 0 < height <= picture.height:
            left, top = rng.randint(0, picture.width - width), rng.randint(0, picture.height - height)
            break
    else:  # a very long picture: its middle
        width, height = min(picture.width, picture.height * 4 // 3), min(picture.height, picture.width * 4 // 3)
        left, top = (picture.width - width) // 2, (picture.height - height) // 2
    view = picture.crop((left, top, left + width, top + height)).resize(size, Image.Resampling.BICUBIC)
    return ImageOps.mirror(view) if rng.random() < 0.5 else view
