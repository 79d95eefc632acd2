"""Dividing a router's rows among its classifiers."""

from collections.abc import Sequence

import dspy

from ...errors import DataError, RowError
from ...modules.classifier import Classifier
from ...modules.router import Router
from ...tasks.splits import input_names, row_number


def rows_by_group(router: Router, rows: Sequence[dspy.Example]) -> dict[Classifier, list[dspy.Example]]:
    groups: dict[Classifier, list[dspy.Example]] = {classifier: [] for classifier in router.classifiers.values()}
    for index, row in enumerate(rows):
        try:
            members = groups[router.route(row.get("group"))]
        except RowError as error:
            raise DataError(f"row {row_number(row, index)}: {error}") from None
        members.append(row.without("group").with_inputs(*(name for name in input_names(row) if name != "group")))
        members[-1]._row = row_number(row, index)
    return groups
