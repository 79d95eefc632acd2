import json

import dspy
import pytest
from conftest import python
from hypothesis import given
from hypothesis import strategies as st
from world import LABELS, rows

from labelwright import Classifier, load
from labelwright.errors import DataError, SavedFileError
from labelwright.optimizers import CodebookSearch
from labelwright.tasks.labels import fold, tidy_label


def test_a_new_process_sends_the_same_bytes_and_imports_little(server, program, tmp_path):
    compiled = CodebookSearch().compile(program, trainset=rows())
    compiled.save(tmp_path / "saved.json")
    own = compiled(text="Wir klettern — climb")
    code = """
import sys, dspy, labelwright
lm = dspy.LM("openai/gpt-4o-mini", api_base=sys.argv[2], api_key="k")
print(labelwright.load(sys.argv[1], lm=lm)(text="Wir klettern — climb").confidence)
print([name for name in ("pandas", "sklearn", "torch", "scipy", "labelwright.optimizers") if name in sys.modules])
"""
    assert python(code, tmp_path / "saved.json", server.url).split("\n")[:2] == [str(own.confidence), "[]"]
    assert json.dumps(server.seen[-1].body) == json.dumps(server.seen[-2].body)


def test_no_secret_is_saved_and_loading_builds_no_model(server, program, tmp_path):
    program.set_lm(server.lm(extra_headers={"X-Token": "hush"}))
    program.update_config(api_key="sk-other", max_tokens=99)
    program.save(tmp_path / "saved.json")
    text = (tmp_path / "saved.json").read_text()
    assert not any(secret in text for secret in ("sk-", "hush", "127.0.0.1"))
    loaded = load(tmp_path / "saved.json")
    assert loaded.lm is None and loaded.config == {"max_tokens": 99}


def test_dspys_load_works_and_refuses_other_labels(program, tmp_path):
    program.demos = rows(1)
    program.save(tmp_path / "saved.json")
    fresh = Classifier(LABELS[::-1])
    fresh.load(tmp_path / "saved.json")
    assert fresh.prompt == program.prompt
    with pytest.raises(SavedFileError, match=r"other labels.*museum, spa"):
        Classifier([*LABELS[:3], "spa"]).load(tmp_path / "saved.json")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:50], "damaged, or not JSON"),
        (lambda text: "[]", "not a saved labelwright classifier"),
        (lambda text: text.replace('"version": 3', '"version": 4'), "version 4.*upgrade"),
        (lambda text: text.replace('"rules": []', '"rules": 3'), "damaged at rules"),
        (lambda text: text.replace('"examples": []', '"examples": [{"text": "x", "label": "spa"}]'), "'spa' is not"),
        (lambda text: text.replace('"examples": []', '"examples": [{"body": "x", "label": "boat"}]'), "no input"),
        (lambda text: text.replace('"hyphen"', '"stars"'), "label_style"),
        (lambda text: text.replace('"food"', '"Boat"'), "same label"),
        (lambda text: text.replace('"settings": {}', '"settings": {"api_base": "x"}'), "api_base cannot be set"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(damage, message, program, tmp_path):
    path = tmp_path / "saved.json"
    program.save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(SavedFileError, match=rf"saved\.json: .*{message}"):
        load(path)


def test_a_failed_save_leaves_the_old_file(program, tmp_path, monkeypatch):
    path = tmp_path / "saved.json"
    path.write_text("old")

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        program.save(path)
    with pytest.raises(DataError, match="pickle"):
        program.save(tmp_path / "saved.pkl")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


some_text = st.text(max_size=30)
a_label = st.text(min_size=1, max_size=12).map(tidy_label).filter(fold)


@given(
    st.lists(st.tuples(a_label, some_text), min_size=2, max_size=5, unique_by=lambda pair: fold(pair[0])),
    some_text,
    st.lists(some_text.filter(str.strip), max_size=2),
    st.sampled_from(["hyphen", "number", "letter"]),
    st.booleans(),
)
def test_round_trip(tmp_path_factory, labels, instructions, texts, style, reasoning):
    original = Classifier(dict(labels), instructions, rules=texts, label_style=style, chain_of_thought=reasoning)
    original.demos = [dspy.Example(text=text, label=labels[0][0], reasoning=text) for text in texts]
    path, lm = tmp_path_factory.getbasetemp() / "round-trip.json", dspy.LM("hosted_vllm/any")
    original.save(path)
    assert load(path).export(lm).request("x") == original.export(lm).request("x")
