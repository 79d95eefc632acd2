"""Many taxonomies in one program: a classifier for each group."""

import os
from collections.abc import Mapping
from typing import Any, Self

import dspy

from ..errors import DataError, RowError, SavedFileError
from ..tasks.labels import fold, short_list, tidy_label
from .classifier import Classifier
from .saved import files
from .shipped import Shipped


class Router(Shipped, dspy.Module):
    """`router(text=..., group=...)` asks that group's classifier. An unknown group is an error, never a guess."""

    def __init__(self, classifiers: Mapping[str, Classifier]) -> None:
        super().__init__()
        self.classifiers = {tidy_label(name): classifier for name, classifier in classifiers.items()}
        self._names = {fold(name): name for name in self.classifiers}
        if not classifiers or len(self._names) < len(classifiers):
            raise DataError(f"a router needs one or more groups, all different; got {short_list(classifiers)}")

    def route(self, group: Any) -> Classifier:
        name = self._names.get(fold(tidy_label(group)))
        if name is None:
            raise RowError(f"unknown group {group!r}; the groups are {short_list(self.classifiers)}")
        return self.classifiers[name]

    def groups(self) -> dict[str, Classifier]:
        return self.classifiers

    @property
    def training_texts(self) -> int:
        return sum(classifier.training_texts for classifier in self.classifiers.values())

    def same_model(self, name: str) -> Self:
        """As `Classifier.same_model`, for every group."""
        for classifier in self.classifiers.values():
            classifier.same_model(name)
        return self

    def forward(self, group: Any = None, **inputs: Any) -> dspy.Prediction:
        return self.route(group)(**inputs)

    async def aforward(self, group: Any = None, **inputs: Any) -> dspy.Prediction:
        return await self.route(group).acall(**inputs)

    def save(self, path: str | os.PathLike[str], save_program: bool = False, modules_to_serialize: Any = None) -> None:
        """Write all the classifiers to one JSON file, atomically."""
        files.write(path, self.file_state(), save_program)

    def file_state(self) -> dict[str, Any]:
        groups = {name: classifier.dump_state() for name, classifier in self.classifiers.items()}
        return {"format": files.ROUTER, "version": files.VERSION, "groups": groups}

    def load(
        self, path: str | os.PathLike[str], allow_pickle: bool = False, allow_unsafe_lm_state: bool = False
    ) -> None:
        with files.reading(path) as state:
            groups = files.groups_in(state)
            if differing := sorted(groups.keys() ^ self.classifiers.keys()):
                raise SavedFileError(f"saved for other groups; these are on one side only: {short_list(differing)}")
            self.load_state({f"classifiers['{name}']": each for name, each in groups.items()})
