"""The report's charts, as inline SVG."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from ..optimizers.search.distillation import Point

_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
_BLUE, _GREY = "#1f5fa8", "#8a94a0"


def _chart(x_label: str, y_label: str, draw: Callable[[Any], None], width: float = 4.6) -> Markup:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(width, 3.1), layout="constrained")
        axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
        draw(axes)
        axes.locator_params(axis="x", nbins=5)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])  # matplotlib escapes the text that it draws


def frontier(costs: Sequence[float], scores: Sequence[float]) -> list[int]:
    """The points that nothing beats for the same cost or less, cheapest first."""
    best: list[int] = []
    for index in sorted(range(len(costs)), key=lambda i: (costs[i], -scores[i])):
        if not best or scores[index] > scores[best[-1]]:
            best.append(index)
    return best


def cost_against_score(
    costs: Sequence[float], scores: Sequence[float], x_label: str, y_label: str, names: Sequence[str] = ()
) -> Markup:
    """Points that share a name are one method's runs, and count towards the frontier by their mean."""
    runs = {name: [i for i, each in enumerate(names) if each == name] for name in names}
    points = np.array([costs, scores], dtype=float)
    xs, ys = np.array([points[:, own].mean(1) for own in runs.values()]).T.tolist() if names else points.tolist()

    def draw(axes: Any) -> None:
        best = frontier(xs, ys)
        steps = [xs[i] for i in best] + [max(costs)], [ys[i] for i in best] + [max(ys)]
        axes.step(*steps, where="post", color=_GREY if names else _BLUE, zorder=1)
        for number, (name, own) in enumerate((runs or {"": list(range(len(costs)))}).items()):
            style = {
                "marker": "osD^vP"[number % 6],
                "label": f" {name[:32]}",
                "color": f"C{number}" if names else _BLUE,
            }
            axes.scatter([costs[i] for i in own], [scores[i] for i in own], s=30, alpha=0.8, **style)
        if names:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)

    return _chart(x_label, y_label, draw, width=9 if names else 4.6)


def bill_against_agreement(curve: Sequence[Point], chosen: Point) -> Markup:
    """Each way to divide the rows between student and model, and the one that was certified."""
    is_priced = bool(curve[0].usd_a_million)

    def bill(point: Point) -> float:
        return (point.usd_a_million or 0) if is_priced else point.tokens_a_row

    def draw(axes: Any) -> None:
        lines = {"agreement": ("agreement with the teacher", _BLUE), "weighted_f1": ("F1 on labelled rows", _GREY)}
        for name, (title, colour) in lines.items():
            if getattr(chosen, name) is not None:
                axes.plot(
                    list(map(bill, curve)), [100 * getattr(each, name) for each in curve], color=colour, label=title
                )
                axes.scatter([bill(chosen)], [100 * getattr(chosen, name)], color=colour, zorder=3)
        axes.axvline(bill(chosen), color="black", linestyle=":", label="chosen")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)

    return _chart("dollars for a million rows" if is_priced else "tokens a row", "%", draw, width=9)


def precision_against_review(
    confidence: Sequence[float], is_right: Sequence[bool], threshold: float | None, wanted: float | None
) -> Markup:
    """Send the least confident rows to review, and see how often the rest are right."""

    def draw(axes: Any) -> None:
        order = np.argsort(-np.array(confidence), kind="stable")
        kept = np.arange(1, len(order) + 1)
        cuts = np.diff(np.array(confidence)[order], append=-1) < 0
        precision = np.array(is_right)[order].cumsum() / kept
        axes.plot(100 * (1 - kept / len(order))[cuts], 100 * precision[cuts], color=_BLUE, marker=".", markersize=3)
        axes.set(xlim=(-2, 100))
        if threshold is not None:
            reviewed = 100 * np.mean(np.array(confidence) < threshold)
            axes.axvline(reviewed, color="black", linestyle=":", label=f"review below {threshold:.2f}")
        if wanted:
            axes.axhline(100 * wanted, color=_GREY, linestyle="--", label="wanted")
            axes.legend(loc="lower right", frameon=False)

    return _chart("rows sent to review (%)", "precision of the rest (%)", draw)
