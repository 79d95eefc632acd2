"""Nothing is shared with a forked child. Pre-forking web servers use a classifier this way."""

import asyncio
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import python
from dspy.utils.callback import BaseCallback
from world import LABELS

from labelwright import Budget, Classifier, Ledger, local_lm
from labelwright.errors import BudgetError
from labelwright.lms.forks import in_forked_child

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
TEXTS = [f"{LABELS[number * number % 7 % 4]} {number}" for number in range(120)]
RIGHT = [text.split()[0] for text in TEXTS]
_inherited = {}


def _work(item):
    return _inherited["work"](item)


def in_children(work, items, processes=4):
    """The children inherit `work`, and all that it holds, rather than get a pickled copy."""
    _inherited["work"] = work
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        return pool.map_async(_work, items, chunksize=1).get(timeout=120)


@pytest.fixture
def echo(serve):
    return serve(lambda seen: seen.row.split()[0] if seen.row else seen.text)


@pytest.mark.parametrize("options", [{}, {"callbacks": [BaseCallback()]}])
def test_each_row_gets_its_own_answer(options, echo, program):
    program.set_lm(echo.lm(**options))
    program(text="boat")
    (parents,) = echo.connections
    assert in_children(lambda text: program(text=text).label, TEXTS) == RIGHT and echo.connections[parents] == 1
    assert program(text="food").label == "food"


def test_an_lm_that_only_dspy_used_before_the_fork(echo, program):
    lm = echo.lm(timeout=20)
    lm("hello")
    (parents,) = echo.connections
    assert in_children(lambda text: program(text=text, lm=lm).label, TEXTS) == RIGHT and echo.connections[parents] == 1


def test_bulk_and_async_calls(echo, program):
    program.set_lm(echo.lm())

    def both(texts):
        return [each.label for each in [*program.predict_many(texts), *asyncio.run(program.apredict_many(texts))]]

    both(TEXTS[:8])
    assert in_children(both, [TEXTS[:20], TEXTS[20:40]]) == [RIGHT[:20] * 2, RIGHT[20:40] * 2]


def test_a_child_does_not_wait_for_its_parents_call_in_flight(echo, program):
    arrived, release = threading.Event(), threading.Event()

    def hold_the_first(seen):
        if not arrived.is_set():
            arrived.set()
            release.wait(150)
        return "boat"

    echo.script, ledger = hold_the_first, Ledger()
    lm = ledger.track(echo.lm())
    with ThreadPoolExecutor(1) as threads:
        threads.submit(program, text="same", lm=lm)
        arrived.wait(60)
        try:
            assert in_children(lambda text: (program(text=text, lm=lm).label, ledger.cost.calls), ["same"], 1) == [
                ("boat", 1)
            ]
        finally:
            release.set()


def test_children_cannot_each_spend_one_budget(echo, program):
    lm = Ledger(Budget(calls=3)).track(echo.lm())
    with pytest.raises(BudgetError, match="forked"):
        in_children(lambda text: program(text=text, lm=lm).label, TEXTS[:8])
    assert echo.calls == 0 and program(text="food", lm=lm).label == "food"


def test_a_child_leaves_its_parents_run_folder_alone(tmp_path):
    code = """
import os, sys
from labelwright.errors import RunFolderError
from labelwright.lms.journal import Journal

journal = Journal(sys.argv[1], {"data": 1})
before = sorted(os.listdir(sys.argv[1]))
if os.fork() == 0:
    try:
        journal.recall("key")
    except RunFolderError as error:
        print(error)
    journal.close()
    sys.exit()
os.wait()
print(sorted(os.listdir(sys.argv[1])) == before, journal.recall("key"))
"""
    refusal, after = python(code, tmp_path).splitlines()
    assert "belongs to the process that opened it" in refusal and after == "True None"


@pytest.mark.parametrize("models", [0, 1, 2])
def test_a_child_loads_its_own_embedders(models):
    code = """
import os, sys
from labelwright.lms.embedders import hub

class Counting(hub.SentenceEmbedder):
    def _open(self):
        return os.getpid()

sys.unraisablehook = lambda each: print(each.exc_value)
for number in range(int(sys.argv[1])):
    Counting(str(number))._weights()
if os.fork() == 0:
    print(Counting("0")._weights() == os.getpid())
    sys.exit()
os.wait()
"""
    assert python(code, models).splitlines() == ["True"]


def test_a_reset_runs_in_the_child_only():
    state = ["the parent's"]
    in_forked_child(state.clear)
    assert in_children(lambda _: state, [0], 1) == [[]] and state


@pytest.mark.xdist_group("embedded model")
def test_the_embedded_model():
    classifier = Classifier(LABELS)
    classifier.set_lm(local_lm("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu", precision="float32", cache=False))
    own = classifier(text="We sail").confidence
    assert in_children(lambda text: classifier(text=text).confidence, ["We sail"], 1) == [pytest.approx(own, abs=1e-3)]
