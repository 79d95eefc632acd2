"""Teleprompters that compile a classifier. All share the loop in `search/`."""

from .ampo import AMPO
from .ape import APE
from .ape_opro import APEOPRO
from .calibrate import Calibrate
from .codebook_search import CodebookSearch
from .distill import Distill
from .opro import OPRO
from .protegi import ProTeGi
from .search.beam import BeamSearch
from .search.optimizer import Optimizer

__all__ = [
    "AMPO",
    "APE",
    "APEOPRO",
    "OPRO",
    "BeamSearch",
    "Calibrate",
    "CodebookSearch",
    "Distill",
    "Optimizer",
    "ProTeGi",
]
