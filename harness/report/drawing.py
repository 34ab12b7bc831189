"""What all plots share: each method's style, and creating and saving a figure."""

import io
import textwrap
import warnings
from pathlib import Path
from typing import Any

from harness.prompts.cells import one_line
from harness.store.disk import free_path, put

# These are Okabe and Ito's colours without yellow, then three of Tol's. All are colour-blind safe.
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
_SIGNATURE = "tabular-harness"  # It is written into every plot, to distinguish ours from a user's.


class Palette:
    """Gives each method one colour, and each of its variants different dashes and markers."""

    def __init__(self) -> None:
        self._variants: dict[str, list[str]] = {}  # By method, in order of first use.

    def __call__(self, method: str, variant: str = "") -> dict[str, Any]:
        variants = self._variants.setdefault(method, [])
        if variant not in variants:
            variants.append(variant)
        # Once the colours run out, they repeat with other dashes and markers.
        cycle, colour = divmod(list(self._variants).index(method), len(_COLOURS))
        index = variants.index(variant)
        return {
            "color": _COLOURS[colour],
            "linestyle": _DASHES[(index + cycle) % len(_DASHES)],
            "marker": _MARKERS[(index + 3 * cycle) % len(_MARKERS)],
        }


def new_figure(width: float = 8, height: float = 4.2) -> Any:
    # pyplot is avoided, because it looks for a display and keeps every figure alive.
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def legend_label(text: str, width: int = 38) -> str:
    wrapped = textwrap.fill(one_line(text), width, max_lines=3)
    # Matplotlib leaves a label out of the legend if it begins with an underscore.
    return wrapped.replace("_", " _", 1) if text.startswith("_") else wrapped


def save_figure(figure: Any, path: Path, title: str = "") -> bytes:
    """Save a figure as PNG and SVG, and return the SVG. `path` has no suffix."""
    import matplotlib
    from matplotlib.text import Text

    if title:
        line_length = int(11 * figure.get_figwidth())
        figure.suptitle(textwrap.fill(one_line(title), line_length), fontsize=10)
    if any(axes.get_legend_handles_labels()[0] for axes in figure.axes):
        figure.legend(loc="outside right center", fontsize=8, frameon=False, handlelength=3)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(color="0.92")
    figure.set_gid(_SIGNATURE)
    for text in figure.findobj(Text):
        text.set_parse_math(False)  # A $ in a name must not start a formula.
    png = io.BytesIO()
    svg = io.BytesIO()
    with (
        matplotlib.rc_context(
            {"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False}
        ),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph")  # The SVG is drawn with the viewer's fonts.
        figure.savefig(png, format="png", dpi=110, metadata={"Software": _SIGNATURE})
        figure.set_layout_engine("none")  # The SVG reuses the PNG's layout.
        no_metadata = dict.fromkeys(("Date", "Creator", "Type", "Format"))
        figure.savefig(svg, format="svg", metadata=no_metadata)
    put(plot_path(path, "png"), png.getvalue())
    put(plot_path(path, "svg"), svg.getvalue())
    return svg.getvalue()


def plot_path(path: Path, suffix: str) -> Path:
    """Return where `save_figure` puts a plot, which is never over a user's file."""
    return free_path(path.with_name(f"{path.name}.{suffix}"), is_our_plot)


def is_our_plot(path: Path) -> bool:
    """Whether tabular-harness wrote this file, so that it may be replaced."""
    content = path.read_bytes()
    if path.suffix == ".svg":
        return f'<g id="{_SIGNATURE}">'.encode() in content or _is_unmarked_svg(content)
    if f"Software\0{_SIGNATURE}".encode() in content:
        return True
    svg = path.with_suffix(".svg")
    return _is_unmarked_png(content) and svg.is_file() and _is_unmarked_svg(svg.read_bytes())


def _is_unmarked_svg(content: bytes) -> bool:
    """Versions up to 0.3.0 wrote no signature, but used our grid colour and no metadata."""
    looks_like_ours = b'<g id="figure_1">' in content and b"stroke: #ebebeb" in content
    return looks_like_ours and b"<metadata" not in content


def _is_unmarked_png(content: bytes) -> bool:
    """Versions up to 0.3.0 wrote no signature, but used 110 dpi, or 4,331 dots per metre."""
    return b"Software\0Matplotlib" in content and b"pHYs" + (4331).to_bytes(4) in content


def use_log_scale(axis: Any) -> None:
    """Make an axis logarithmic. Its ticks are plain numbers, because mathtext is turned off."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")
