"""What a batch job keeps of each row until the replies come: a shortlist, scores or an answer, and no text."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..modules.evidence.reading import Reading
from ..modules.saved.pieces import Packed
from ..modules.shortcut import Known, Route
from ..modules.stages import Pending
from ..tasks.atomic import replacing
from ..tasks.targets import from_plain

_FILE = "rows.jsonl"


def write_rows(folder: str | os.PathLike[str], rows: Mapping[str, Pending], labels: Sequence[str]) -> None:
    with replacing(Path(folder, _FILE)) as draft, draft.open("w") as file:
        for index, pending in rows.items():
            line = {
                "id": index,
                "offered": None if len(pending.offered) == len(labels) else pending.offered,
                "options": pending.options,
                "route": pending.route,
                "local": {name: Packed.of(table, "float32").model_dump() for name, table in pending.local.items()},
            }
            print(json.dumps(line), file=file)


def read_rows(folder: str | os.PathLike[str], labels: Sequence[str]) -> Iterator[tuple[str, Pending]]:
    """Nothing for a job of format 1, whose classifier needs only the options in job.json."""
    if not Path(folder, _FILE).exists():
        return
    with Path(folder, _FILE).open() as file:
        for line in map(json.loads, file):
            local = {name: Packed(**each).array(_FILE, 1, None).astype(float) for name, each in line["local"].items()}
            known, check, is_passed_on = line["route"]
            if known:
                reading = Reading(*known[0])
                known = Known(reading._replace(label=from_plain(reading.label)), *known[1:])
            route = Route(known, check and (check[0], from_plain(check[1])), is_passed_on)
            yield line["id"], Pending(tuple(line["offered"] or labels), line["options"], local, route)
