"""Calibrate: weigh the model's answer against the rows' own words, and choose which rows need review."""

from .calibration.kinds import fitter_for
from .calibration.material import Material
from .calibration.optimizer import HeadOptimizer
from .search.estimate import Work
from .search.run import Run
from .search.setup import Setup


class Calibrate(HeadOptimizer):
    """Fits a head to the model's answers, from one pass over the rows. The prompt does not change.

    The head weighs the model's probabilities, or its bare vote, against embeddings and character n-grams. Use it last,
    after any other teleprompter or none. Its arguments are those of `HeadOptimizer`.
    """

    least_work = Work(passes=1)

    def search(self, run: Run) -> None:
        material = Material(run, self.embedder)
        material.name_suspects()
        run.next_round(material.place)
        run.choose(fitter_for(run, material).calibrated(run.seed))

    def work(self, setup: Setup) -> tuple[Work, Work]:
        return Work(setup.choosing_share), Work(setup.choosing_share)

    def most_growth(self, setup: Setup) -> float:
        return 0
