"""The five public tasks of the AMPO paper, from a folder or the Hugging Face hub."""

import os
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dspy

from ..errors import check_choice, require_extra
from .splits import input_key
from .task import Task

_TRAIN_ROWS, _VAL_ROWS = 100, 50
_TREC_LABELS = ["abbreviation", "entity", "description", "human", "location", "number"]
_CHOOSE = "Choose the option that best answers the question."
_CHOICE = {"text": "question", "options": "options"}


@dataclass(frozen=True)
class _Source:
    instructions: str
    columns: Mapping[str, str]
    """The keywords of `Task.from_file` for a folder's files."""
    hub: Mapping[str, str]
    from_hub: Callable[[Mapping[str, Any]], dict[str, Any]]
    """Turns one of the hub's rows into one of a folder's."""
    hub_test_split: str = "test"
    test_rows: int = 400


SOURCES = {
    "trec": _Source(
        "Classify the question by the type of answer it expects.",
        {},
        {"path": "CogComp/trec", "revision": "refs/convert/parquet"},
        lambda row: {"text": row["text"], "label": _TREC_LABELS[row["coarse_label"]]},
    ),
    "sst5": _Source(
        "Classify the sentiment of the movie review.",
        {},
        {"path": "SetFit/sst5"},
        lambda row: {"text": row["text"], "label": row["label_text"]},
        test_rows=450,
    ),
    "race": _Source(
        "Read the passage, and choose the option that best answers the question.",
        {**_CHOICE, "passage": "article"},
        {"path": "ehovy/race", "name": "all"},
        lambda row: {**row, "label": row["answer"]},
    ),
    "medqa": _Source(
        _CHOOSE, _CHOICE, {"path": "GBaker/MedQA-USMLE-4-options"}, lambda row: {**row, "label": row["answer_idx"]}
    ),
    "medmcqa": _Source(
        _CHOOSE,
        _CHOICE,
        {"path": "openlifescienceai/medmcqa"},
        lambda row: {**row, "options": [row[f"op{letter}"] for letter in "abcd"], "label": "ABCD"[row["cop"]]},
        hub_test_split="validation",  # the test split's answers are not public
    ),
}


@dataclass(frozen=True, repr=False)
class PublicTask:
    """Rows split as in the paper, with a seed instruction that suits them."""

    labels: list[str]
    instructions: str
    train: list[dspy.Example]
    val: list[dspy.Example]
    test: list[dspy.Example]


def load_public(name: str, folder: str | os.PathLike[str] | None = None, *, seed: int = 0) -> PublicTask:
    """100 training, 50 validation and 400 test rows (450 for SST-5) of "trec", "sst5", "race", "medqa" or "medmcqa".

    `folder` holds train.jsonl and test.jsonl. Without one, the rows come from the hub (extra `bench`).
    """
    source = SOURCES[check_choice("name", name, SOURCES)]
    columns: Any = source.columns
    if folder is None:
        pool, tests = (_from_hub(source, split) for split in ("train", source.hub_test_split))
    else:
        pool, tests = (Task.from_file(Path(folder, f"{split}.jsonl"), **columns) for split in ("train", "test"))
    rng = random.Random(seed)
    test = rng.sample(tests.examples, min(source.test_rows, len(tests.examples)))
    held_out = set(map(input_key, test))
    distinct = list({key: row for row in pool.examples if (key := input_key(row)) not in held_out}.values())
    rng.shuffle(distinct)
    labels = sorted({*pool.labels, *tests.labels})
    return PublicTask(labels, source.instructions, distinct[:_TRAIN_ROWS], distinct[_TRAIN_ROWS:][:_VAL_ROWS], test)


def _from_hub(source: _Source, split: str) -> Task:
    require_extra("bench", "datasets")
    import datasets
    import pandas as pd

    columns: Any = source.columns
    rows = datasets.load_dataset(**source.hub, split=split)
    return Task.from_frame(pd.DataFrame(map(source.from_hub, rows)), **columns)
