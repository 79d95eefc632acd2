"""`compile --from`: going on from a saved classifier, perhaps with other labels."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ..errors import DataError
from .file_options import Columns
from .model_options import Model
from .options import option
from .running import Loading, load_program
from .search_options import Search


@dataclass
class Continuing:
    start: Annotated[
        Path | None, option("Going on", "A saved classifier, whose prompt and precision are kept.", "--from")
    ] = None
    rename: Annotated[
        list[str] | None, option("Going on", "As OLD=NEW; repeat it. Labels that get one name are merged.")
    ] = None
    same_model: Annotated[
        bool, option("Going on", "--model is the one that it was compiled for, under another name.", "--same-model")
    ] = False

    def program(self, columns: Columns, search: Search, model: Model) -> Any:
        """The saved classifier with its labels brought up to date; None without --from."""
        if self.start is None:
            if self.rename or self.same_model:
                raise DataError("--rename and --same-model need --from")
            return None
        program = load_program(self.start, columns, model, Loading(self.same_model, search.hosted_embedder))
        is_multi_label = all(each.codebook.multi_label for each in program.groups().values())
        usual = Search(multi_label=is_multi_label and search.multi_label).shape
        if given := [name for name, value in search.shape.items() if value != usual.get(name)]:
            raise DataError(f"--{given[0].replace('_', '-')} cannot be changed with --from, which keeps the prompt")
        if not (search.labels or self.rename):
            return program
        if columns.group:
            raise DataError("--labels and --rename cannot change a classifier that has groups")
        return _relabelled(program, search.taxonomy(columns), self._renames())

    def _renames(self) -> dict[str, str]:
        if any("=" not in each for each in self.rename or []):
            raise DataError(f"each --rename must look like old=new; got {self.rename}")
        return dict(each.split("=", 1) for each in self.rename or [])


def _relabelled(classifier: Any, taxonomy: Any, renames: dict[str, str]) -> Any:
    from ..modules.taxonomies import following

    merges = defaultdict(list)
    for old, new in renames.items():
        merges[new].append(old)
    classifier = classifier.relabel(merge=merges)
    return following(classifier, taxonomy) if taxonomy else classifier
