"""A key is never printed or stored, wherever it came from and whoever repeats it."""

import traceback

import dspy
import pytest
from server import Error, Reply
from world import rows

from labelwright import Classifier
from labelwright.errors import ModelError
from labelwright.optimizers import Calibrate

KEY = "sk-live-4f9a8b7c6d5e4f3a2b1c"


def shown(error):
    """All that a traceback or an error tracker could show, suppressed context included."""
    links = filter(None, [error.__cause__, error.__context__])
    return "".join(traceback.format_exception_only(error)) + "".join(map(shown, links))


@pytest.fixture(params=["argument", "environment"])
def lm_with(request, server, monkeypatch):
    def build(key):
        if request.param == "argument":
            return server.lm(api_key=key)
        monkeypatch.setenv("OPENAI_API_KEY", key)
        return dspy.LM("openai/gpt-4o-mini", api_base=server.url, cache=False)

    return build


@pytest.mark.parametrize("key", [f"{KEY}\r", f" {KEY}\r\n", f"{KEY}\t"])
def test_white_space_around_a_key_is_dropped(key, lm_with, server, program):
    assert program(text="x", lm=lm_with(key)).label and server.keys == {f"Bearer {KEY}"}


def test_a_key_with_a_line_break_inside_is_refused_unseen(lm_with, server, program):
    with pytest.raises(ModelError, match="line break") as raised:
        program(text="x", lm=lm_with("sk-4f9a\r\n8b7c6d"))
    assert "4f9a" not in shown(raised.value) and "8b7c" not in shown(raised.value) and server.calls == 0


@pytest.mark.parametrize(
    "echo", [f"Bad key {KEY}.", f"Bad key {KEY[:20]}", f"{'x' * 385} {KEY}", f"{{'k': '{KEY}\\r'}}"]
)
def test_an_echoed_key_is_hidden(echo, lm_with, server, program):
    server.script = lambda seen: Error(401, echo)
    with pytest.raises(ModelError, match=r"\(key\)") as raised:
        program(text="x", lm=lm_with(f"{KEY}\r"))
    assert "4f9a" not in shown(raised.value)


def test_a_short_key_is_hidden_too(server, program):
    server.script = lambda seen: Error(401, "hunter2 is wrong")
    with pytest.raises(ModelError, match=r"\(key\) is wrong"):
        program(text="x", lm=server.lm(api_key="hunter2"))


def test_no_key_reaches_a_warning_or_a_run_folder(lm_with, server, program, tmp_path, recwarn):
    echoes = {rows()[1].text: Error(413, f"too much for {KEY}"), rows()[2].text: Reply(f"I was sent {KEY}")}
    server.fault = lambda seen: echoes.get(seen.row)
    program.set_lm(lm_with(KEY))
    report = Calibrate(run_dir=tmp_path).compile(program, trainset=rows()).report
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    said = f"{report.failed_rows} {[str(each.message) for each in recwarn]}"
    assert b"I was sent (key)" in stored and KEY.encode() not in stored and "for (key)" in said and KEY not in said


def test_the_command_line_prints_and_writes_no_key(server, cli, tours, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.delenv("OPENAI_API_BASE", raising=False)
    server.fault = lambda seen: Error(413, f"too much for {KEY}") if "Outing 1 " in seen.row else None
    Classifier(["boat", "food"]).save("saved.json")
    command = ["predict", "saved.json", tours, "--text", "description", "--model", "openai/gpt-4o-mini"]
    _, *printed = cli(*command, "-o", "out.csv")
    written = (tours.parent / "out.csv").read_text()
    assert "too much for (key)" in written and KEY not in written + "".join(printed)
