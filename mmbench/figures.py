"""A matplotlib figure that becomes a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmbench.errors import UsageError
from mmbench.storage.atomic import replacing

_STYLE = {"pdf.fonttype": 42, "axes.spines.top": False, "axes.spines.right": False}  # publishers ask for TrueType


@contextmanager
def figure_file(path: Path, font_size: float = 10) -> Iterator[Any]:
    """Yields an empty figure, and writes it as PDF, PNG or SVG when the block ends."""
    if (form := path.suffix.casefold()[1:]) not in ("pdf", "png", "svg"):
        raise UsageError(f"{path} should end in .pdf, .png or .svg.")
    if not find_spec("matplotlib"):
        raise UsageError("Plots need matplotlib, which the extra `plots` brings: pip install matplotlib")
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE | {"font.size": font_size}):
        yield (figure := Figure(layout="constrained"))
        with replacing(path) as file:
            figure.savefig(file, format=form, dpi=200)
