"""What all plots share: a method's colour and line, the canvas, and saving it."""

import io
import textwrap
import warnings
from pathlib import Path
from typing import Any

from harness.prompts.cells import one_line
from harness.store.disk import free_path, put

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
_MAKER = "tabular-harness"  # in every plot's file, so that it can be told from a user's own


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
    """As PNG and SVG, beside each other. `path` has no suffix. Returns the SVG."""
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
    figure.set_gid(_MAKER)
    for words in figure.findobj(Text):
        words.set_parse_math(False)  # a $ in a name stays a $
    with (
        matplotlib.rc_context(
            {"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False}
        ),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph")  # the SVG is drawn with the viewer's fonts
        figure.savefig(png := io.BytesIO(), format="png", dpi=110, metadata={"Software": _MAKER})
        figure.set_layout_engine("none")  # it is laid out now
        figure.savefig(
            svg := io.BytesIO(),
            format="svg",
            metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")),
        )
    put(plot_path(path, "png"), png.getvalue())
    put(plot_path(path, "svg"), svg.getvalue())
    return svg.getvalue()


def plot_path(path: Path, kind: str) -> Path:
    """Where `save` puts a plot of this kind, which is never in place of a user's own file."""
    return free_path(path.with_name(f"{path.name}.{kind}"), is_our_plot)


def is_our_plot(path: Path) -> bool:
    content = path.read_bytes()
    if path.suffix == ".svg":
        return f'<g id="{_MAKER}">'.encode() in content or _is_unmarked_svg(content)
    if f"Software\0{_MAKER}".encode() in content:
        return True
    twin = path.with_suffix(".svg")
    return _is_unmarked_png(content) and twin.is_file() and _is_unmarked_svg(twin.read_bytes())


def _is_unmarked_svg(content: bytes) -> bool:
    """As versions up to 0.3.0 wrote it: with our grid's colour, and without any metadata."""
    ours = b'<g id="figure_1">' in content and b"stroke: #ebebeb" in content
    return ours and b"<metadata" not in content


def _is_unmarked_png(content: bytes) -> bool:
    """As versions up to 0.3.0 wrote it: by Matplotlib, at 110 dots an inch or 4,331 a metre."""
    return b"Software\0Matplotlib" in content and b"pHYs" + (4331).to_bytes(4) in content


def logarithmic(axis: Any) -> None:
    """With plain numbers, since no text is read as mathematics."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")
