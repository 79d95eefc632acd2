"""One self-contained HTML page for a compile or a comparison."""

import difflib
import html
import math
import os
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..errors import DataError
from ..lms.cost import dollars
from ..modules.evaluation import Evaluation
from ..optimizers.search.report import Report
from ..tasks.atomic import replacing
from ..tasks.metrics import INVALID
from ..tasks.targets import as_cell, is_right

if TYPE_CHECKING:
    import pandas as pd

_CONFUSIONS, _ROWS_A_CONFUSION = 20, 8
_FEWEST_POINTS = 5
"""Of a compile's chart. Fewer say no more than the numbers beside them."""


@dataclass(frozen=True, repr=False)
class Page:
    """Displays itself in a notebook. It quotes rows of your data, so share it as you would the data."""

    html: str

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as draft:
            draft.write_text(self.html, "utf-8", "replace")

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{html.escape(self.html)}" style="width:100%;height:900px;border:0"></iframe>'


def html_report(result: Any) -> Page:
    """The page for a compiled program, its `report`, or the table that `compare` returned."""
    result = getattr(result, "report", result)
    if isinstance(result, Report):
        return _render("compile.html", _compile_facts(result))
    if "verdict" in getattr(result, "columns", ()):
        return _render("comparison.html", _comparison_facts(result))
    raise DataError("html_report takes a program that labelwright compiled, its report, or the result of compare")


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _render(template: str, facts: dict[str, Any]) -> Page:
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    pages.filters["usd"] = lambda amount: dollars(None if _is_missing(amount) else amount)
    pages.filters["num"] = lambda value, spec=",.0f": "" if _is_missing(value) else format(value, spec)
    pages.filters["cell"] = lambda value: "" if _is_missing(value) else value
    return Page(pages.get_template(template).render(facts))


def _compile_facts(report: Report) -> dict[str, Any]:
    from . import plots

    after = report.held_out_after
    shown = after or report.evaluation
    scored = [] if report.groups else [row for row in report.candidate_rows if row["score"] is not None]
    scores, score_name = [row["score"] for row in scored], f"{report.scored_on} {report.metric}"
    charts = {}
    if len(scored) >= _FEWEST_POINTS:
        unit = "list_usd" if report.cost.list_usd else "list_tokens"
        charts["Production cost against score, with the frontier"] = plots.cost_against_score(
            [row["tokens_a_row"] for row in scored], scores, "tokens a row in production", score_name
        )
        spend = "dollars so far, at list price" if unit == "list_usd" else "tokens so far"
        charts["Score against spend"] = plots.cost_against_score(
            [row[unit] or 0 for row in scored], scores, spend, score_name
        )
    review = None
    if (
        shown
        and len(set(confidence := [each.get("confidence") or 0.0 for each in shown.predictions])) >= _FEWEST_POINTS
    ):
        rightness = list(map(is_right, shown.gold, shown.predicted))
        review = plots.precision_against_review(confidence, rightness, report.review_below, report.precision)
    return {
        "report": report,
        "gain": report.gain,
        "charts": charts,
        "review": review,
        "distilled": [
            (name, found, found.chosen and plots.bill_against_agreement(found.curve, found.chosen))
            for name, each in (report.groups or {"": report}).items()
            if (found := each.distillation)
        ],
        "bill": report.cost.by("model", "phase").to_dict("records"),
        "changes": _changes(report.seed_prompt, report.prompt),
        "lineage": _lineage(report),
        "shown": shown,
        "right_unreviewed": shown and _right_unreviewed(shown),
        "recall_before": report.recall.before.to_dict(),
        "shown_kind": report.tested_by if after else report.scored_on,
        "confusions": _confusions(shown) if shown else [],
    }


def _right_unreviewed(evaluation: Evaluation) -> float | None:
    """The share of right answers among rows that need no review, if only some do."""
    rows = zip(evaluation.gold, evaluation.predicted, evaluation.predictions, strict=True)
    kept = [is_right(gold, predicted) for gold, predicted, each in rows if not each.get("needs_review")]
    return sum(kept) / len(kept) if 0 < len(kept) < len(evaluation.gold) else None


def _changes(before: str, after: str) -> list[str]:
    """The lines removed and added, which a long label list would otherwise hide."""
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=0))[2:]
    return [f"{line[0]} {line[1:]}" for line in lines if line[0] in "+-" and line[1:].strip()]


def _lineage(report: Report) -> list[dict[str, Any]]:
    """The chosen candidate's ancestors, from the seed on."""
    rows = [] if report.groups else report.candidate_rows
    line = [row for row in rows if row["status"] == "chosen"]
    while line and line[0]["parent"] is not None:
        line.insert(0, rows[line[0]["parent"]])
    return line


def _confusions(evaluation: Evaluation) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for row, gold, predicted in zip(evaluation.rows, evaluation.gold, evaluation.predicted, strict=True):
        if not is_right(gold, predicted):
            groups[as_cell(gold), as_cell(predicted) or INVALID].append(" | ".join(map(str, row.inputs().values())))
    commonest = sorted(groups.items(), key=lambda item: -len(item[1]))[:_CONFUSIONS]
    return [
        {"gold": gold, "predicted": predicted, "count": len(texts), "texts": texts[:_ROWS_A_CONFUSION]}
        for (gold, predicted), texts in commonest
    ]


def _comparison_facts(table: "pd.DataFrame") -> dict[str, Any]:
    from . import plots

    settings = list(table.columns[1 : list(table.columns).index("seed")])
    rows = table.to_dict("records")
    for row in rows:
        chosen = [
            f"{name}={format(row[name], 'g' if isinstance(row[name], float) else '')}"
            for name in settings
            if not _is_missing(row[name])
        ]
        row["name"] = " ".join([row["method"], *chosen])
    scored = [row for row in rows if not _is_missing(row["weighted_f1"])]
    runs = defaultdict(list)
    for row in scored:
        runs[row["name"]].append(row)
    leader = max(runs.values(), key=lambda own: sum(row["weighted_f1"] for row in own) / len(own), default=[])
    is_priced = bool(table["compile_usd"].notna().all() and table["compile_usd"].any())
    axes = {
        "Compile cost": ("compile_usd", "dollars at list price") if is_priced else ("compile_tokens", "tokens"),
        "Production cost": ("usd_per_1000_rows", "dollars for 1,000 rows")
        if is_priced
        else ("tokens_a_row", "tokens a row"),
    }
    scores, names = [row["weighted_f1"] for row in scored], [row["name"] for row in scored]
    charts = {
        f"{title} against F1, with the frontier of the means": plots.cost_against_score(
            [row[column] for row in scored], scores, unit, "held-out weighted F1", names
        )
        for title, (column, unit) in axes.items()
        if scored
    }
    return {"rows": rows, "leader": leader, "charts": charts}
