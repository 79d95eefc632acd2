"""The steps of `CodebookSearch`."""

from .definitions import Definitions
from .examples import FixedExamples
from .framing import Framing
from .nearest import NearestExamples
from .rules import Rules
from .step import Calibration, Step

__all__ = ["Calibration", "Definitions", "FixedExamples", "Framing", "NearestExamples", "Rules", "Step"]
