"""Line and bar charts as inline SVG. Colours come from the page's style sheet."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_WIDTH, _HEIGHT = 440, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 420, 12, 274
_MOST_POINTS = 400


class Axis(NamedTuple):
    title: str
    ticks: Sequence[float] = (0, 0.25, 0.5, 0.75, 1)
    style: str = ".0%"
    margin: float = 0.0
    """Room beyond the outer ticks, in the axis' own units."""

    def place(self, value: float, first: float, last: float) -> float:
        low, high = self.ticks[0] - self.margin, self.ticks[-1] + self.margin
        return round(first + (last - first) * (value - low) / ((high - low) or 1), 1)


class Series(NamedTuple):
    name: str
    colour: str
    """A class of the style sheet: `c0` to `c6`, or `guide`."""
    x: ArrayLike
    y: ArrayLike
    dots: Sequence[float] = ()
    """A radius for each point."""


def line_chart(title: str, x: Axis, y: Axis, series: Sequence[Series]) -> str:
    marks = []
    for line in reversed(series):  # the first is drawn on top
        pairs = np.column_stack([line.x, line.y])
        pairs = pairs[np.unique(np.linspace(0, len(pairs) - 1, _MOST_POINTS).round().astype(int))]
        points = [(x.place(a, _LEFT, _RIGHT), y.place(b, _BOTTOM, _TOP)) for a, b in pairs.tolist()]
        path = " ".join(f"{a},{b}" for a, b in points)
        marks.append(f'<polyline class="{line.colour}" points="{path}"/>')
        for (a, b), radius in zip(points, line.dots, strict=False):
            marks.append(f'<circle class="{line.colour}" cx="{a}" cy="{b}" r="{radius:.1f}"/>')
    legend = "".join(f'<li class="{line.colour}">{escape(line.name)}</li>' for line in series)
    return f'{_frame(title, x, y, marks)}<ul class="legend">{legend}</ul>'


def bar_chart(title: str, x_title: str, y_title: str, values: Sequence[float]) -> str:
    """One bar for each value, numbered from 1."""
    x = Axis(x_title, range(1, len(values) + 1), "d", 0.6)
    y = Axis(y_title, round_ticks(min(0, *values), max(0, *values)), "g")
    marks = []
    for number, value in enumerate(values, 1):
        left, right = (x.place(number + side, _LEFT, _RIGHT) for side in (-0.38, 0.38))
        top, bottom = sorted(y.place(end, _BOTTOM, _TOP) for end in (0, value))
        box = f'x="{left}" y="{top}" width="{right - left:.1f}" height="{bottom - top:.1f}"'
        marks.append(f'<rect class="c{int(value < 0)}" {box}><title>{number}: {value:.3g}</title></rect>')
    return _frame(title, x, y, marks)


def round_ticks(low: float, high: float) -> list[float]:
    """About five round numbers that take in both ends."""
    rough = max(high - low, 0.01) / 5
    power = 10 ** np.floor(np.log10(rough))
    step = power * next(factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = int(np.floor(low / step))
    return [round(float(step * n), 10) for n in range(first, max(int(np.ceil(high / step)), first + 1) + 1)]


def _frame(title: str, x: Axis, y: Axis, marks: list[str]) -> str:
    parts = []
    for tick in y.ticks:
        at = y.place(tick, _BOTTOM, _TOP)
        parts.append(f'<line x1="{_LEFT}" x2="{_RIGHT}" y1="{at}" y2="{at}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{at + 4:.1f}" text-anchor="end">{tick:{y.style}}</text>')
    for tick in x.ticks[:: 1 + len(x.ticks) // 21]:
        parts.append(f'<text x="{x.place(tick, _LEFT, _RIGHT)}" y="{_BOTTOM + 18}">{tick:{x.style}}</text>')
    parts.append(f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 6}">{escape(x.title)}</text>')
    parts.append(f'<text transform="translate(12,{(_TOP + _BOTTOM) / 2}) rotate(-90)">{escape(y.title)}</text>')
    opening = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}" text-anchor="middle">'
    return f"{opening}{''.join(parts + marks)}</svg>"
