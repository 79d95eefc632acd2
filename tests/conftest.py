import csv
import gc
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["DSPY_CACHEDIR"] = tempfile.mkdtemp(prefix="labelwright-tests-")
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # tests already run side by side
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and sys.platform == "linux":
    # Threads that share one interpreter lock hand it over faster on one core.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])

import dspy
import pytest
from hypothesis import settings
from server import Server
from world import LABELS, SEED, World, rows

from labelwright import Classifier
from labelwright.cli.main import main

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

# A shell's background job starts with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

ROOT = Path(__file__).parent.parent


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name != "test_ray.py")  # it mostly waits, so let others run meanwhile
    gc.freeze()  # or every collection walks through all of torch, transformers and pandas


@pytest.fixture
def serve():
    """Starts servers, and stops them after the test."""
    started = []

    def start(script=None, **options):
        started.append(Server(script or World(vary=False), **options))
        return started[-1]

    yield start
    for each in started:
        each.stop()


@pytest.fixture
def server(serve):
    """The fake world's server, as the configured model. The same request always gets the same reply."""
    started = serve()
    dspy.configure(lm=started.lm())
    yield started
    dspy.configure(lm=None)


@pytest.fixture
def program():
    return Classifier(LABELS, SEED)


@pytest.fixture
def tours(tmp_path, monkeypatch):
    """A labelled file in the current folder."""
    monkeypatch.chdir(tmp_path)
    with open("tours.csv", "w", newline="") as file:
        csv.writer(file).writerows([("description", "category"), *((row.text, row.label) for row in rows(14))])
    return tmp_path / "tours.csv"


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its exit code, output and errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            main([str(each) for each in arguments])
        return (end.value.code, *capsys.readouterr())

    return run


def model_flags(server):
    return ["--model", "openai/gpt-4o-mini", "--api-base", server.url]


def spawn(*arguments, **options):
    """The command line in a process of its own, with an empty DSPy cache."""
    environment = {**os.environ, "DSPY_CACHEDIR": tempfile.mkdtemp(dir=os.environ["DSPY_CACHEDIR"])}
    command = [sys.executable, "-m", "labelwright.cli", *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def python(code, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def empty_cache():
    """Ports are reused, so one test's cached replies could answer another's calls."""
    dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=True)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
