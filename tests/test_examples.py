"""The scripts in examples/ and the code in the README and the docs, run against the fake world."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import dspy
import pytest
from batch_server import BatchHandler
from conftest import ROOT, blocks, model_flags
from fastapi.testclient import TestClient
from server import Error
from world import World, rows

from labelwright import Task, load

STUDIES = sorted(set(ROOT.glob("examples/*.py")) - {ROOT / "examples/study.py", ROOT / "examples/service.py"})
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def openai_on_loopback(serve, monkeypatch):
    """Whatever names an OpenAI model reaches the fake world."""
    server = serve(World(), handler=BatchHandler)
    server.files, server.batches, server.fail_at = {}, [], None
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    yield server
    dspy.configure(lm=None)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("script", STUDIES, ids=lambda path: path.stem)
def test_studies(script, server, tours, monkeypatch, capsys):
    flags = ["--text", "description", "--label", "category", "--per-label", "2", "--test-rows", "8"]
    monkeypatch.setattr(sys, "argv", ["", "tours.csv", *flags, "--depth", "1", "--breadth", "1", *model_flags(server)])
    monkeypatch.syspath_prepend(script.parent)
    with pytest.raises(SystemExit) as end:
        runpy.run_path(str(script))
    assert end.value.code == 0 and re.search("APEOPRO|AMPO", capsys.readouterr().out) and server.calls > 20


def test_the_service(openai_on_loopback, program, tmp_path, monkeypatch):
    program.save(tmp_path / "saved.json")
    monkeypatch.setenv("CLASSIFIER", str(tmp_path / "saved.json"))
    monkeypatch.setenv("MODEL", "openai/gpt-4o-mini")
    with TestClient(runpy.run_path(str(ROOT / "examples/service.py"))["app"]) as client:
        answer = client.post("/classify", json={"text": "We sail"}).json()
        assert answer == {"label": "boat", "confidence": pytest.approx(0.7), "needs_review": False}
        assert client.post("/classify", json={"text": ""}).status_code == 422
        openai_on_loopback.fault = lambda seen: Error(401)
        assert client.post("/classify", json={"text": "We sail"}).status_code == 503


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda path: path.stem)
def test_documented_code_runs(page, openai_on_loopback, tours, cli):
    """Each page goes on from the README's example. Ray's lines run in test_ray, which has a cluster."""
    names = {}
    Path("backlog.csv").write_text("\n".join(["description", *(row.text for row in rows(80, start=100))]))
    for block in dict.fromkeys(blocks(PAGES[0], "python") + blocks(page, "python")):
        if "import ray" not in block:
            exec(block, names)
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("labelwright ") and "--model openai/" in line:
            assert cli(*shlex.split(line, comments=True)[1:])[0] == 0, line
    assert openai_on_loopback.calls


def test_the_tutorial(openai_on_loopback, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/tutorial", tmp_path / "tutorial"))
    right = {row.text: row.label for row in Task.from_file(["answers.csv", "test.csv"]).examples}
    openai_on_loopback.script = lambda seen: "other" if "newsletters" in seen.row else right[seen.row]
    for line in "".join(blocks(ROOT / "docs/tutorial.md", "sh")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line)
        if program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(arguments[0])
        else:
            code, output, errors = cli(*arguments)
            assert code == 0, errors
    assert (
        "Weighted F1" in output
        and load("v2.json").cascade
        and load("v2.json").memory.rows > load("v1.json").memory.rows
    )


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, f"{page.name}: {file}#{anchor}"
