"""Classifying a Ray data set with a saved program."""

import os
from collections.abc import Sequence
from typing import Any

import dspy
import pyarrow as pa

from ..errors import DataError, require_extra
from ..lms.embedders import EmbedderLike
from ..lms.threads import DEFAULT_THREADS
from ..modules.columns import added_columns, as_cells
from ..modules.frames import input_names
from ..modules.loading import from_state
from ..modules.router import Router
from ..modules.saved import files
from ..tasks.inputs import InputColumns
from ..tasks.parquet_writers import arrow_fields


def classify(
    dataset: Any,
    path: str | os.PathLike[str],
    *,
    lm: dspy.BaseLM,
    embedder: EmbedderLike = None,
    same_model: bool = False,
    text: str | Sequence[str] | None = None,
    group: str | None = None,
    workers: int = 2,
    batch_size: int = 256,
    num_threads: int = DEFAULT_THREADS,
) -> Any:
    """`dataset` with the columns of `labelwright predict` added. Ray repeats the unfinished work of a lost worker.

    The file is read here, so workers need not share a disk. `lm` is sent to them, with its key if it holds one.
    `text` names the column of each input, by default its own name. `embedder` and `same_model` are as in `load`.
    """
    require_extra("ray", "ray")
    import ray.data

    with files.reading(path) as state:
        program = from_state(state, embedder)
    if isinstance(program, Router) != bool(group):
        raise DataError("group= must be given for a program with groups, and only then")
    if same_model:
        state = program.same_model(lm.model).file_state()
    inputs = input_names(program)
    columns = {**InputColumns.of(text or inputs).feeding(inputs).texts, **({"group": group} if group else {})}
    return dataset.map_batches(
        _Worker,
        fn_constructor_args=(state, embedder, lm.copy(), columns, num_threads),
        batch_format="pyarrow",
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=workers),
    )


class _Worker:
    def __init__(
        self, state: Any, embedder: EmbedderLike, lm: dspy.BaseLM, columns: dict[str, str], num_threads: int
    ) -> None:
        self._program, self._columns, self._threads = from_state(state, embedder), columns, num_threads
        self._program.set_lm(lm)

    def __call__(self, batch: pa.Table) -> pa.Table:
        inputs = batch.select(list(self._columns.values())).rename_columns(list(self._columns)).to_pylist()
        added = added_columns(batch.column_names, self._program)
        predictions = self._program.predict_many(inputs, num_threads=self._threads, progress=False)
        rows = [as_cells(each, added) for each in predictions]
        for field in arrow_fields(added):
            batch = batch.append_column(field, pa.array([row[field.name] for row in rows], field.type))
        return batch
