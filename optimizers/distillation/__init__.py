"""The parts of `Distill`."""
