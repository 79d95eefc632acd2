"""The sheets that go to a person and come back, and the rows in them, which are no fair sample of anything."""

from collections.abc import Sequence

import dspy

from .splits import input_key

RUNNER_UP, RIGHT_LABEL, CHOSEN_BY = "runner_up", "right_label", "chosen_by"
"""A sheet's own columns. An example from a sheet keeps the last as a field."""
SUGGEST, REVIEW, AUDIT, DIFF = "suggest", "review", "audit", "diff"


def is_fair(row: dspy.Example) -> bool:
    return not row.get(CHOSEN_BY)


def is_correction(row: dspy.Example) -> bool:
    """People mend the answers that are wrong and pass over the rest, so such rows say nothing of how often a model is
    right. Suggested rows were picked before anyone knew their labels."""
    return not is_fair(row) and row[CHOSEN_BY] != SUGGEST


def corrected(rows: Sequence[dspy.Example], field: str = "label") -> list[dspy.Example]:
    """A sheet's row gives its label to the earlier rows with its text, and is then dropped."""
    if all(map(is_fair, rows)):
        return list(rows)
    keys = list(map(input_key, rows))
    last = {key: row for key, row in zip(keys, rows, strict=True) if not is_fair(row)}
    of_fair_rows = {key for key, row in zip(keys, rows, strict=True) if is_fair(row)}
    kept: list[dspy.Example] = []
    for key, row in zip(keys, rows, strict=True):
        if is_fair(row) and key in last:
            mended = row.copy(**{field if field in row else "labels": last[key].get(field, last[key].get("labels"))})
            mended._row = getattr(row, "_row", len(kept) + 1)
            kept.append(mended)
        elif is_fair(row) or (row is last[key] and key not in of_fair_rows):
            kept.append(row)
    return kept
