from enum import Enum, IntEnum

import pandas as pd
import pytest

from labelwright import Classifier, Task, evaluate
from labelwright.errors import DataError
from labelwright.tasks.labels import check_labels, label_entries

Tour = Enum("Tour", {"BOAT": "boat", "FOOD": "food"}, type=str)
FRAME = pd.DataFrame({"name": ["boat", "food"], "description": ["On water", "To eat"]})


@pytest.mark.parametrize(
    "labels",
    [
        Tour,
        list(Tour),
        Enum("Plain", {"A": "boat", "columns": "food"}),
        FRAME.name,
        FRAME.name.unique(),
        {"food", "boat"},
    ],
)
def test_ways_to_list_labels(labels):
    assert check_labels(labels) == ("boat", "food")


def test_definitions():
    assert label_entries({Tour.BOAT: " On\nwater", IntEnum("N", "ONE").ONE: None}) == [("boat", "On water"), ("1", "")]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (FRAME, "got a DataFrame"),
        (FRAME.set_index("name").description, "its index or its values"),
        (pd.Series([1, 1, 2]).value_counts(), "its index or its values"),
        (pd.Series(["boat", "food", None], dtype="string"), "missing values"),
        (FRAME.to_numpy(), "must be one name"),
        (FRAME.to_dict("records"), "must be one name"),
        ("boat", "single string"),
    ],
)
def test_ambiguous_labels_are_refused(labels, message):
    with pytest.raises(DataError, match=message):
        label_entries(labels)


def test_a_perfect_model_scores_one_with_enum_labels(server):
    server.script = lambda seen: seen.row
    task = Task.from_frame(pd.DataFrame({"text": ["boat", "food"], "label": pd.Series(list(Tour), dtype=object)}))
    assert task.labels == ["boat", "food"] and evaluate(Classifier(Tour), task.examples).accuracy == 1
