"""What earlier releases saved opens whole. The files in released/ are frozen: a change needs a migration."""

import csv
import json
import shutil
from pathlib import Path

import dspy
import openai
import pytest
from batch_server import batch_server, finish, store
from server import Reply
from world import LABELS, Nowhere, World, rows

from labelwright import Task, compare, load
from labelwright.cli.model_options import Model
from labelwright.errors import RunFolderError, SavedFileError
from labelwright.integrations import openai_batch
from labelwright.optimizers import APE, APEOPRO, CodebookSearch

RELEASED = Path(__file__).parent / "released"


def frozen(name):
    return json.loads((RELEASED / name).read_text())


@pytest.fixture
def server(serve):
    """Not the configured model, which would become the prompt model."""
    return serve()


@pytest.fixture
def nowhere(server):
    return dspy.LM("openai/gpt-4o-mini", engine=Nowhere(server), cache=False)


@pytest.mark.filterwarnings("ignore::labelwright.modules.stages.CalibrationWarning")
@pytest.mark.parametrize("version", [1, 2])
def test_a_file_sends_the_same_request_and_gives_the_same_answers(version, server, tmp_path):
    old = load(RELEASED / f"classifier-{version}.json")
    old.save(tmp_path / "again.json")
    state, before = old.dump_state(), frozen(f"classifier-{version}.json")
    assert state["version"] == 3
    assert all(state[name] == value for name, value in before.items() if name not in ("version", "calibration"))
    for loaded in (old, load(tmp_path / "again.json")):
        request = loaded.export(dspy.LM("hosted_vllm/any")).request("We sail")
        assert request == frozen(f"classifier-{version}.request.json")
        for case in frozen(f"classifier-{version}.answers.json"):
            chances = case.pop("chances")
            reply = Reply(json.dumps({"label": max(chances, key=chances.get)}), chances=chances)
            server.script = lambda seen, reply=reply: reply
            prediction = loaded(text="We sail", lm=server.lm(loaded.compiled_for))
            assert {name: prediction[name] for name in case} == pytest.approx(case, abs=1e-5)


def test_a_mix_that_names_an_unknown_label_is_refused(tmp_path):
    state = frozen("classifier-2.json")
    state["calibration"]["mix"]["boat"]["spa"] = 1.0
    (tmp_path / "saved.json").write_text(json.dumps(state))
    with pytest.raises(SavedFileError, match="no entry for spa"):
        load(tmp_path / "saved.json")


@pytest.mark.parametrize("method", [APEOPRO, CodebookSearch])
def test_a_run_folder_goes_on_and_is_then_checked_as_a_new_one_is(method, server, nowhere, program, tmp_path):
    folder = shutil.copytree(RELEASED / f"run-{method.__name__}-1", tmp_path / "run")
    program.set_lm(nowhere)
    with pytest.raises(RunFolderError, match="other data"):
        method(run_dir=folder).compile(program, trainset=rows(4))
    report = method(run_dir=folder).compile(program, trainset=rows(3)).report
    assert report.best_score > report.seed_score and report.cost.calls > server.calls
    assert not [seen for seen in server.seen if seen.row and seen.head == program.prompt]
    assert method is CodebookSearch or server.calls == 0
    with pytest.raises(RunFolderError, match="other settings"):
        method(run_dir=folder, seed=1).compile(program, trainset=rows(3))


def test_a_new_option_or_field_renames_no_run(nowhere, program):
    """The name is frozen too."""
    program.set_lm(nowhere)
    method = CodebookSearch()
    method.an_option_of_a_later_release = 1
    assert method.run_name(program, trainset=rows()) == "413f75711317"


def test_the_command_line_finds_its_old_run(cli, server, nowhere, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Model, "lm", lambda _: nowhere)
    shutil.copytree(RELEASED / "compile-1", "classifier.run")
    with open("t.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((row.text, row.label) for row in rows(4))])
    assert cli("compile", "t.csv", "--method", "ape", "--depth", 1, "--breadth", 1)[0] == 0 and server.calls == 0


def test_a_comparison_pays_for_nothing_again(server, nowhere, program, tmp_path):
    folder = shutil.copytree(RELEASED / "compare-1", tmp_path / "run")
    program.set_lm(nowhere)
    table = compare(program, Task(LABELS, rows(4)), [APE(depth=1, breadth=1)], chain_of_thought=False, run_dir=folder)
    assert table.weighted_f1.notna().all() and table.compile_tokens[1] > 0 and server.calls == 0


def test_a_batch_job_is_known_and_collected(serve, tmp_path):
    server, folder = batch_server(serve, World()), shutil.copytree(RELEASED / "batch-1", tmp_path / "job")
    how = {"client": openai.OpenAI(base_url=server.url, api_key="k"), "lm": server.lm()}
    file = store(server, (folder / "requests.jsonl").read_bytes())
    server.batches.append({"id": "batch_0", "input_file_id": file, "status": "in_progress"})
    classifier, texts = load(RELEASED / "classifier-2.json"), ["We sail", "We climb", "We sail"]
    assert openai_batch.submit(classifier, texts, folder, **how) == ["batch_0"]
    finish(server, server.batches[0])
    assert openai_batch.collect(folder, **how) == [classifier(text=text, lm=how["lm"]) for text in texts]
