"""Dividing a router's rows among its classifiers."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from ...errors import DataError, RowError
from ...modules.classifier import Classifier
from ...modules.router import Router
from ...tasks.splits import input_names, row_number


def rows_by_group(router: Classifier | Router, rows: Sequence[dspy.Example]) -> dict[Classifier, list[dspy.Example]]:
    groups: dict[Classifier, list[dspy.Example]] = {classifier: [] for classifier in router.groups().values()}
    for index, row in enumerate(rows):
        try:
            members = groups[router.route(row.get("group"))]
        except RowError as error:
            raise DataError(f"row {row_number(row, index)}: {error}") from None
        fields = {name: value for name, value in row.items() if name != "group"}
        members.append(dspy.Example(fields).with_inputs(*(name for name in input_names(row) if name != "group")))
        members[-1]._row = row_number(row, index)
    return groups


def shares_for(group: str, label_shares: Mapping[str, Any] | None) -> Mapping[str, float] | None:
    """`label_shares` are given for all groups at once, or by group."""
    if label_shares and any(isinstance(each, Mapping) for each in label_shares.values()):
        return label_shares.get(group)
    return label_shares
