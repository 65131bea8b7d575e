"""The look that all pictures share, and saving them."""

import io
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, atomic_write
from cvxnn._core.threads import without_warnings

BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#777777"


def plain(text: str) -> str:
    """Users' text, escaped so that matplotlib does not read it as a formula."""
    return text.replace("$", r"\$")


def panels(count: int, columns: int = 3, size: tuple[float, float] = (4.2, 3.5)) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels, each `size` inches, in rows of `columns`."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save_figure(figure: Figure, path: FilePath) -> None:
    """Write a picture atomically, in the format that its name ends with."""
    suffix = Path(path).suffix.lower().lstrip(".") or "png"
    if suffix not in figure.canvas.get_supported_filetypes():
        raise InputError(f"Cannot draw a picture as {path}. End the name with .png, .svg or .pdf.")
    with atomic_write(path) as stream:
        stream.write(render(figure, suffix))


def render(figure: Figure, suffix: str) -> bytes:
    """A picture's bytes. Given a real file, Pillow would write a JPEG to its descriptor and miss a full
    disk."""
    drawn = io.BytesIO()
    with without_warnings:  # the font may lack a glyph of the user's text
        figure.savefig(drawn, format=suffix, dpi=130)
    return drawn.getvalue()
