"""The embedded model's speed beside a plain `transformers` loop, and how often int8 changes an answer."""

import time

import torch
from common import THREADS, Results, hardware, parser, sample
from transformers import AutoModelForCausalLM, AutoTokenizer

from labelwright import evaluate, local_lm
from labelwright.lms.local import DEFAULT_MODEL
from labelwright.tasks.schema import Inputs

SETS = ("trec", "bank16")


def plain_loop(samples, rows):
    """Rows a second with one `generate` call a row, in bfloat16, on the classifier's own prompt."""
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    model = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.bfloat16)
    speeds = {}
    for name, each in samples.items():
        seconds = []
        for row in each.spare[: rows + 1]:
            messages = [{"role": "user", "content": f"{each.seed_program.prompt}\n\n{Inputs().read(row).shown}"}]
            start = time.perf_counter()
            inputs = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, enable_thinking=False, return_tensors="pt"
            )
            model.generate(**inputs, max_new_tokens=16, do_sample=False)
            seconds.append(time.perf_counter() - start)
        speeds[name] = rows / sum(seconds[1:])  # the first row warms the kernels up
    return speeds


def embedded(samples, precision, rows):
    lm, measured = local_lm(precision=precision, cache=False), {}
    for name, each in samples.items():
        each.seed_program.set_lm(lm)
        evaluate(each.seed_program, each.spare[-2:])
        start = time.perf_counter()
        result = evaluate(each.seed_program, each.spare[:rows], num_threads=THREADS)
        speed = rows / (time.perf_counter() - start)
        measured[name] = {"rows_a_second": speed, "weighted_f1": result.weighted_f1, "answers": result.predicted}
    return measured


if __name__ == "__main__":
    data = parser(__doc__).parse_args().data
    samples = {name: sample(data, name) for name in SETS}
    results = Results("embedded_model")
    results.once("hardware", hardware)
    plain = results.once("plain loop", lambda: plain_loop(samples, 4))
    full = results.once("bfloat16", lambda: embedded(samples, "bfloat16", 100))
    int8 = results.once("int8", lambda: embedded(samples, "int8", 100))
    for name in SETS:
        changed = sum(a != b for a, b in zip(full[name]["answers"], int8[name]["answers"], strict=True))
        print(
            name, f"{int8[name]['rows_a_second'] / plain[name]:.1f} times the plain loop;", changed, "answers changed"
        )
