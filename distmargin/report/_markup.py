"""Building HTML in which every string is text unless it is marked as markup."""

import html
import io
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure

from distmargin.report._names import printable
from distmargin.report._plots import LAYOUT, Plot

# Letters stay letters, so that the browser finds glyphs for any script. The salt fixes the ids.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "distmargin", "font.size": 9}
_MOST_OPEN_ROWS = 20


class Markup(str):
    """HTML of our own."""


def tag(name: str, *children: Any, **attributes: str) -> Markup:
    """An element. In an attribute's name, `_` stands for `-`, or for nothing at the end."""
    opening = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(value)}"'
        for key, value in attributes.items()
    )
    inside = "".join(c if isinstance(c, Markup) else html.escape(printable(c)) for c in children)
    return Markup(f"<{name}{opening}>{inside}</{name}>")


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], n_texts: int = 1) -> Markup:
    """The first `n_texts` columns hold words, and the others figures."""

    def row(kind: str, cells: Sequence[Any]) -> Markup:
        words = (tag(kind, cell) for cell in cells[:n_texts])
        return tag("tr", *words, *(tag(kind, cell, class_="figure") for cell in cells[n_texts:]))

    body = tag("tbody", *(row("td", cells) for cells in rows))
    return tag("div", tag("table", tag("thead", row("th", headings)), body), class_="scrolls")


def folded_table(
    headings: Sequence[str], rows: Sequence[Sequence[Any]], plural: str, n_texts: int = 1
) -> Markup:
    """A `table` that is folded away if it is long."""
    listed = table(headings, rows, n_texts)
    if len(rows) <= _MOST_OPEN_ROWS:
        return listed
    return tag("details", tag("summary", f"All {len(rows):,} {plural}"), listed)


def part(heading: str, *content: Markup) -> Markup:
    return tag("div", tag("h3", heading), *content)


def picture(plot: Plot, description: str) -> Markup:
    svg = io.StringIO()
    with style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(plot.size, layout=LAYOUT)
        plot.draw(figure.add_subplot())
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg, format="svg", metadata=no_metadata)
    element = Markup(svg.getvalue()[svg.getvalue().index("<svg") :])
    return tag("figure", element, role="img", aria_label=description, class_="scrolls")
