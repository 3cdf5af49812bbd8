"""Making and saving figures, and putting users' text in them."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

from matplotlib import rc_context
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from jaxtree.errors import JaxtreeError
from jaxtree.files import Location, atomic_write

Drawing = TypeVar("Drawing", bound=Callable[..., Figure])

DPI = 110
MAX_SIDE, MAX_PIXELS = 30_000, 50_000_000


class Picture(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def without_latex(draw: Drawing) -> Drawing:
    """Keep a user's setting from handing their labels to LaTeX, which would run them."""
    return cast(Drawing, rc_context({"text.usetex": False, "text.parse_math": True})(draw))


def picture(width: float, height: float, layout: Any = "constrained") -> Figure:
    """A figure of this size in inches. A huge one gets fewer dots an inch."""
    dpi = min(DPI, MAX_SIDE / max(width, height), (MAX_PIXELS / (width * height)) ** 0.5)
    return Picture(figsize=(width, height), dpi=dpi, layout=layout)


def shown(text: object, length: int = 28) -> str:
    """Text on one line, with the middle of a long one left out."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    head = length * 2 // 3
    return line if len(line) <= length else f"{line[:head]}\u2026{line[head + 1 - length :]}"


def literal(texts: Iterable[object]) -> list[str]:
    """Tick or legend labels in which matplotlib will not take `$` for mathematics."""
    return [shown(text).replace("$", r"\$") or "(blank)" for text in texts]


def image_format(path: Location) -> str:
    """The kind of image that a file's ending asks for."""
    ending = Path(path).suffix[1:].lower()
    # PGF would hand users' labels to LaTeX.
    if ending not in FigureCanvasBase.get_supported_filetypes() or ending == "pgf":
        raise JaxtreeError(f"{path}: end the name of a picture in .png, .svg or .pdf")
    return ending


def save(figure: Figure, path: Location) -> None:
    """Write a figure as PNG, SVG or PDF, by the file's ending. A failure leaves the old file."""
    ending = image_format(path)
    with atomic_write(path) as file:
        figure.savefig(file, format=ending)
