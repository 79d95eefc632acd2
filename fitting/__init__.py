"""Arrays in, small fitted objects out. Nothing here knows a model or a run, and only fitting imports SciPy."""
