"""The classifier's prompt beside a plain `dspy.Predict` with a Literal: input tokens, and F1 on the embedded model."""

import json
from typing import Literal

import dspy
from common import THREADS, model_results, models, parser, sample
from transformers import AutoTokenizer

from labelwright import evaluate
from labelwright.lms.local import DEFAULT_MODEL
from labelwright.tasks.schema import Inputs


def plain_predict(classifier):
    fields = {"text": (str, dspy.InputField()), "label": (Literal[tuple(classifier.labels)], dspy.OutputField())}
    return dspy.Predict(dspy.Signature(fields, classifier.instructions))


def tokens(each):
    """Mean tokens a row in the messages, and in the response schema, which only some providers bill."""
    tokenizer, lean, plain = AutoTokenizer.from_pretrained(DEFAULT_MODEL), each.seed_program, []
    for row in each.test:
        prompt = dspy.XMLAdapter().format(plain_predict(lean).signature, [], dict(row.inputs()))
        plain.append(prompt.system + "".join(message.text for message in prompt.messages))

    def mean(texts):
        return sum(len(tokenizer.encode(text)) for text in texts) / len(texts)

    body = lean.export(dspy.LM("hosted_vllm/any")).request(text="x")
    head = lean.current_prompt()._text_without_labels
    return {
        "plain": mean(plain),
        "classifier": mean([f"{lean.prompt}\n\n{Inputs().read(row).shown}" for row in each.test]),
        "classifier without list": mean([f"{head}\n\n{Inputs().read(row).shown}" for row in each.test]),
        "schema": mean([json.dumps(body["response_format"]["json_schema"]["schema"], separators=(",", ":"))]),
    }


def score(program, rows):
    result = evaluate(program, rows, num_threads=THREADS)
    return {
        "weighted_f1": result.weighted_f1,
        "invalid": result.invalid,
        "tokens": result.cost.input_tokens / len(rows),
    }


if __name__ == "__main__":
    data, results = parser(__doc__).parse_args().data, model_results("lean_prompt")
    dspy.configure(lm=models()[0])
    for name, rows in [("trec", 200), ("bank16", 100)]:
        each = sample(data, name, test_rows=rows)
        for kind, program in [("classifier", each.seed_program), ("plain", plain_predict(each.seed_program))]:
            if f"{name} {kind}" not in results:
                results.put(f"{name} {kind}", score(program, each.test))
    results.once("banking77 tokens", lambda: tokens(sample(data, "banking77")))
