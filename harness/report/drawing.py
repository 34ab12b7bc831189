"""What all plots share: a method's colour and line, the canvas, and saving it."""

import io
import textwrap
import warnings
from pathlib import Path
from typing import Any

from harness.prompts.cells import one_line
from harness.store.disk import put

# Okabe and Ito's colours without the yellow, then three of Tol's. Both are for the colour-blind.
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#882255",
    "#999933",
    "#332288",
)
_MARKERS = "osD^vPX*"
_DASHES = ("-", "--", ":", "-.")


class Palette:
    """A method keeps its colour. Its templates and settings differ in dashes and markers."""

    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = {}

    def __call__(self, method: str, rest: str = "") -> dict[str, Any]:
        if rest not in (own := self._lines.setdefault(method, [])):
            own.append(rest)
        turn, colour = divmod(list(self._lines).index(method), len(_COLOURS))
        at = own.index(rest)
        marker = _MARKERS[(at + 3 * turn) % len(_MARKERS)]
        return {
            "color": _COLOURS[colour],
            "linestyle": _DASHES[(at + turn) % len(_DASHES)],
            "marker": marker,
        }


def canvas(width: float = 8, height: float = 4.2) -> Any:
    from matplotlib.figure import Figure  # not pyplot, which wants a screen and keeps figures

    return Figure((width, height), layout="constrained")


def label(words: str, width: int = 38) -> str:
    """A legend leaves out what begins with an underscore."""
    return textwrap.fill(one_line(words), width, max_lines=3).replace("_", " _", words[:1] == "_")


def save(figure: Any, path: Path, title: str = "") -> bytes:
    """As PNG and SVG, beside each other. Returns the SVG."""
    import matplotlib
    from matplotlib.text import Text

    if title:
        figure.suptitle(
            textwrap.fill(one_line(title), int(11 * figure.get_figwidth())), fontsize=10
        )
    if any(axes.get_legend_handles_labels()[0] for axes in figure.axes):
        figure.legend(loc="outside right center", fontsize=8, frameon=False, handlelength=3)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(color="0.92")
    for words in figure.findobj(Text):
        words.set_parse_math(False)  # a $ in a name stays a $
    with (
        matplotlib.rc_context(
            {"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False}
        ),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph")  # the SVG is drawn with the viewer's fonts
        figure.savefig(png := io.BytesIO(), format="png", dpi=110)
        figure.set_layout_engine("none")  # it is laid out now
        figure.savefig(
            svg := io.BytesIO(),
            format="svg",
            metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")),
        )
    put(path.with_name(f"{path.name}.png"), png.getvalue())
    put(path.with_name(f"{path.name}.svg"), svg.getvalue())
    return svg.getvalue()


def logarithmic(axis: Any) -> None:
    """With plain numbers, since no text is read as mathematics."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")
