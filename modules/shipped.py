"""What `Classifier` and `Router` have in common."""

import copy
from typing import Any, Self

from .bulk import BulkPredictions


class Shipped(BulkPredictions):
    """A pickle leaves `report` out, since it quotes training rows. A copy within the process keeps it."""

    report: Any = None

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {name: value for name, value in state.items() if name != "report"}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin: Any = type(self).__new__(type(self))
        memo[id(self)] = twin
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        twin.report = self.report
        return twin
