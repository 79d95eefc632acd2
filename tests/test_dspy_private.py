"""DSPy's private names stand in one file, and still mean what that file takes them to."""

import re
import threading

import dspy
from conftest import ROOT

from labelwright.lms import dspy_private

PRIVATE = re.compile(
    r"dspy\.(_vendor|clients|dsp)\b|main_thread_config|\b_engine_(store|lock)\b|_input_keys|_preprocess"
)


def test_no_other_file_names_them():
    folders = [each.parent for each in ROOT.glob("*/__init__.py")]
    files = [path for folder in folders for path in folder.rglob("*.py") if PRIVATE.search(path.read_text())]
    assert files == [ROOT / "lms" / "dspy_private.py"]


def test_a_disconnected_copy_has_connections_of_its_own(serve):
    lm = serve(lambda seen: "fine").lm()
    lm("hello")
    copy = lm.copy()
    before = set(vars(copy))
    (engine,) = dspy_private.disconnect(copy).values()
    assert set(vars(copy)) == before
    assert dspy_private.engine_for(copy, dspy_private.build_request(lm, "x"), {}, is_async=False) is not engine
    assert dspy_private.engine_for(lm, dspy_private.build_request(lm, "x"), {}, is_async=False) is engine


def test_the_locks_that_a_child_renews_are_where_they_were():
    for owner in (dspy.cache, dspy_private.model_metadata):
        assert isinstance(owner._lock, type(threading.RLock()))


def test_only_a_trace_that_someone_opened_is_found():
    assert dspy.settings.trace is not None and dspy_private.open_trace() is None
    with dspy.context(trace=(opened := [])):
        assert dspy_private.open_trace() is opened
