"""The embedders, and that every interface gives a classifier's own predictions."""

import asyncio
import json
import multiprocessing
import zlib

import dspy
import huggingface_hub
import numpy as np
import openai
import pytest
from batch_server import batch_server, finish
from conftest import model_flags
from server import Handler
from world import LABELS, gold_of, rows, scorer

from labelwright import Budget, Classifier, Router, load
from labelwright.errors import DataError, EmbedderError, ModelError
from labelwright.integrations import openai_batch
from labelwright.integrations.sklearn import PromptClassifier
from labelwright.lms.embedders import DEFAULT_MODEL, NGrams, embedder_for, hub
from labelwright.optimizers import Calibrate, CodebookSearch
from labelwright.optimizers.search.optimizer import CompileWarning

SYNONYMS = {
    "boat": "yacht ferry canoe kayak catamaran schooner",
    "food": "pizza sushi paella curry noodles burger",
    "hike": "mountain trail summit ridge valley trekking",
    "museum": "painting sculpture exhibit portrait artist fresco",
}
TRAIN = [
    dspy.Example(text=word, label=label).with_inputs("text")
    for label, words in SYNONYMS.items()
    for word in words.split()
]
FRESH = ["sailing vessel", "spaghetti dinner", "walking up hills", "oil on canvas"]


def test_the_default_embedder_knows_words_that_no_row_has(server, program):
    server.script = lambda seen: "boat"
    compiled = Calibrate().compile(program, trainset=TRAIN)
    assert [compiled(text=text).label for text in FRESH] == LABELS
    pin = compiled.dump_state()["calibration"]["local"]["embedding"]["embedder"]
    assert pin["model"] == DEFAULT_MODEL and len(pin["revision"]) == 40


@pytest.mark.parametrize("embedder", [embedder_for(DEFAULT_MODEL), NGrams()])
def test_a_vector_does_not_depend_on_its_company(embedder):
    texts = ["a", "\ud800 \x00", "long " * 50_000, "?", *(f"tour {number}" for number in range(40))]
    assert (embedder(texts) == np.vstack([embedder([text]) for text in texts])).all()
    assert np.allclose(np.linalg.norm(embedder(texts), axis=1), 1)


def test_ngram_hashes_are_frozen():
    buckets = [73, 75, 924, 1024, 1682, 1764, 1779, 2157, 2262, 2430, 2454, 2621, 2978, 3683, 3698, 3874]
    assert np.flatnonzero(NGrams()(["Ab ü"])).tolist() == buckets


@pytest.mark.xdist_group("embedded model")
def test_another_model_by_name(server, program, tmp_path):
    server.script = lambda seen: "boat"
    Calibrate(embedder="sentence-transformers/all-MiniLM-L6-v2").compile(program, trainset=TRAIN).save(
        path := tmp_path / "saved.json"
    )
    pin = json.loads(path.read_text())["calibration"]["local"]["embedding"]["embedder"]
    assert len(pin["revision"]) == 40 and [each.label for each in load(path).predict_many(FRESH)] == LABELS


def test_an_embedder_that_cannot_be_had(server, program, tmp_path, monkeypatch):
    server.script = lambda seen: "boat"
    Calibrate().compile(program, trainset=TRAIN).save(tmp_path / "saved.json")

    def offline(*_, **__):
        raise OSError("no route to the hub")

    monkeypatch.setattr(hub, "_loaded", {})
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(EmbedderError, match=rf"no route.*hf download {DEFAULT_MODEL} .* --revision \w{{40}}"):
        load(tmp_path / "saved.json")
    with pytest.warns(CompileWarning, match="going on without an embedder"):
        compiled = CodebookSearch().compile(program, trainset=rows())
    assert list(compiled.calibration.local) == ["ngrams"]


def meanings(texts):
    """Knows which label each word of SYNONYMS belongs to."""
    vectors = [[float(text in words.split()) for words in SYNONYMS.values()] for text in texts]
    return [[*vector, zlib.crc32(text.encode()) % 7 / 20] for vector, text in zip(vectors, texts, strict=True)]


class EmbeddingHandler(Handler):
    def do_POST(self):
        if not self.path.endswith("/embeddings"):
            return super().do_POST()
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        if self.server.refuses:
            return self.send(json.dumps({"error": {"message": self.headers["Authorization"][7:]}}).encode(), 401)
        self.server.embedded += texts
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(meanings(texts))]
        self.send(json.dumps({"data": data, "usage": {"prompt_tokens": 3 * len(texts)}}).encode())


@pytest.fixture
def hosted(serve):
    server = serve(lambda seen: "boat", handler=EmbeddingHandler)
    server.embedded, server.refuses = [], False
    return server, dspy.Embedder("openai/text-embedding-3-small", api_base=server.url, api_key="sk-embedding-key")


def test_a_hosted_embedder_is_on_the_bill_and_never_built_from_a_file(hosted, program, tmp_path):
    server, embedder = hosted
    program.set_lm(server.lm())
    method = CodebookSearch(embedder=embedder, run_dir=tmp_path)
    compiled = method.compile(program, trainset=TRAIN)
    bill = compiled.report.cost.by("model").set_index("model").loc[embedder.model]
    assert bill.input_tokens == 3 * len(server.embedded) == 3 * 28 and bill.usd == pytest.approx(84 * 0.02e-6)
    assert compiled.report.usd_per_1000_rows > compiled.report.seed_bill.usd_per_1000
    method.compile(program, trainset=TRAIN)
    assert len(server.embedded) == 28 and "sk-emb" not in (tmp_path / "best.json").read_text()
    for given in (None, dspy.Embedder("openai/text-embedding-3-large")):
        with pytest.raises(EmbedderError, match="text-embedding-3-small"):
            load(tmp_path / "best.json", embedder=given)
    loaded = load(tmp_path / "best.json", lm=server.lm(), embedder=embedder)
    predictions = loaded.predict_many(["curry", "ridge", "fresco"], budget=Budget(calls=4), num_threads=1)
    assert [each.label for each in predictions] == ["food", "hike", None] and predictions.cost.calls == 4
    server.refuses = True
    with pytest.raises(ModelError) as raised:
        loaded(text="curry")
    assert "sk-emb" not in str(raised.value)


def test_a_hosted_embedder_on_the_command_line(hosted, cli, tours):
    server, embedder = hosted
    tours.write_text("\n".join(["text,label", *(f"{row.text},{row.label}" for row in TRAIN)]))
    flags = ["--embedder", embedder.model, *model_flags(server)]
    assert cli("compile", tours, "--test-rows", 0, *flags)[0] == 0 and server.embedded
    assert "Weighted F1 1.000" in cli("evaluate", "classifier.json", tours, *flags)[1]
    assert "--embedder" in cli("evaluate", "classifier.json", tours, *model_flags(server))[2]


def test_a_file_with_two_kinds_of_embedder(server, program, tmp_path):
    server.script = lambda seen: gold_of(seen.row) if "Examples:" in seen.text and gold_of(seen.row) else "boat"
    shown = CodebookSearch(steps=["nearest"]).compile(program, trainset=rows())
    Calibrate(embedder=dspy.Embedder(meanings)).compile(shown, trainset=TRAIN).save(tmp_path / "saved.json")
    assert len(load(tmp_path / "saved.json", embedder=dspy.Embedder(meanings)).stages(server.lm().model).embedders) == 2


def test_a_function_as_the_embedder(server, program, tmp_path):
    server.script = lambda seen: "boat"
    Calibrate(embedder=dspy.Embedder(meanings)).compile(program, trainset=TRAIN).save(tmp_path / "saved.json")
    with dspy.context(embedder=dspy.Embedder(meanings)):
        assert load(tmp_path / "saved.json")(text="curry").label == "food"


TOPICS = [*LABELS, *(f"{word} trips" for word in ["spa", "bus", "wine", "zoo", "ski", "golf", "surf", "opera"])]
_shared = {}


def _classify(text):
    return _shared["classifier"](text=text).toDict()


def test_every_interface_gives_the_same_predictions(serve, tmp_path):
    server = batch_server(serve, lambda seen: scorer(noise=1)(seen) if "Examples:" in seen.text else "boat")
    lm, client = server.lm(model_type="chat"), openai.OpenAI(base_url=server.url, api_key="k")
    extra = [dspy.Example(text=f"{n} {label}", label=label).with_inputs("text") for label in TOPICS[4:] for n in "123"]
    program = Classifier(TOPICS)
    program.set_lm(lm)
    compiled = Calibrate().compile(
        CodebookSearch(steps=["nearest"]).compile(program, trainset=rows() + extra), trainset=rows() + extra
    )
    assert compiled.nearest.shortlist and len(compiled.calibration.local) == 2
    texts = [*FRESH, "guests climb", "a day of golf"]
    direct = [compiled(text=text).toDict() for text in texts]

    def same(predictions):
        return [each.toDict() for each in predictions] == direct

    Router({"a": compiled}).save(tmp_path / "saved.json")
    assert same(load(tmp_path / "saved.json", lm=lm).predict_many({"text": text, "group": "a"} for text in texts))
    assert same(asyncio.run(compiled.apredict_many(texts)))
    export = compiled.export()
    assert same(export.read(client.chat.completions.create(**export.request(text))) for text in texts)
    completions = [client.chat.completions.create(**export.request(text)) for text in texts]
    with pytest.raises(DataError, match="pass it again"):
        export.read(completions[0])
    assert same(export.read(each, text=text) for each, text in zip(completions, texts, strict=True))
    openai_batch.submit(compiled, texts, tmp_path / "job", client=client)
    finish(server, server.batches[0])
    assert same(openai_batch.collect(tmp_path / "job", client=client, lm=lm))
    assert not any("golf" in path.read_text().replace("golf trips", "") for path in (tmp_path / "job").iterdir())
    model = PromptClassifier(lm=lm).fit(["x"] * len(TOPICS), TOPICS)
    model.program_ = Classifier.from_state(compiled.dump_state())
    model.program_.set_lm(lm)
    assert model.predict(texts).tolist() == [each["label"] for each in direct]
    _shared["classifier"] = compiled
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(_classify, texts).get(timeout=60) == direct
