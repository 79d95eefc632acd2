"""The embedded model beside llama.cpp's server and transformers' batched `generate`, on the same weights and prompts.

Each contestant runs in a process of its own, is warmed up on one row, and then answers rows that it has not seen.
"""

import json
import multiprocessing
import resource
import socket
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor

import dspy
import openai
from common import THREADS, Results, hardware, parser, sample

from labelwright import local_lm
from labelwright.lms.embedders import Embedded
from labelwright.lms.local import DEFAULT_MODEL
from labelwright.modules.questions.nearest import Nearest, Neighbour

ROWS = {"fixed examples": 16, "nearest examples": 8, "long texts": 8}


def workloads(data):
    """For each kind of prompt, a classifier and its texts. The first text warms up."""
    fixed, near, long = sample(data, "bank16"), sample(data, "banking77"), sample(data, "companies")
    fixed.seed_program.demos = fixed.train[:32]
    book = near.seed_program.codebook
    neighbours = tuple(Neighbour({"text": row.text}, row.label) for row in near.train)
    near.seed_program.nearest = Nearest(book.inputs, neighbours, book.labels, count=8, shortlist=8, clip=200)
    samples = dict(zip(ROWS, (fixed, near, long), strict=True))
    return {
        name: (each.seed_program, [row.text for row in each.spare[: 1 + ROWS[name]]]) for name, each in samples.items()
    }


def message(program, text):
    """What the embedded model is sent, and the labels that its answer is held to."""
    given, prompt = {"text": text}, program.current_prompt()
    question = prompt.question(given, program.codebook.inputs.read(given), Embedded([text]), is_blind=False)
    return [{"role": "user", "content": f"{prompt.text}\n\n{question.text}"}], list(question.offered)


def timed(data, answer):
    measured = {}
    for name, (program, texts) in workloads(data).items():
        answer(program, texts[:1])
        start = time.perf_counter()
        answers = answer(program, texts[1:])
        measured[name] = {"rows_a_second": len(answers) / (time.perf_counter() - start), "answers": answers}
    return measured


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def embedded(options, precision):
    with dspy.context(lm=local_lm(precision=precision, cache=False)):
        measured = timed(
            options.data,
            lambda program, texts: [each.label for each in program.predict_many(texts, num_threads=THREADS)],
        )
    return measured | {"peak_gb": peak_gb()}


def generate(options):
    """In bfloat16, all rows in one batch. It has no grammar, so its reply is begun for it and ends at the quote."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.bfloat16)
    ends = [tokenizer.eos_token_id, *tokenizer.encode('"}', add_special_tokens=False)]

    def answer(program, texts):
        chats = [message(program, text)[0] for text in texts]
        prompts = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, enable_thinking=False, tokenize=False
        )
        inputs = tokenizer([each + '{"label": "' for each in prompts], padding=True, return_tensors="pt")
        written = model.generate(**inputs, max_new_tokens=16, do_sample=False, eos_token_id=ends)
        return [each.partition('"')[0] for each in tokenizer.batch_decode(written[:, inputs["input_ids"].shape[1] :])]

    return timed(options.data, answer) | {"peak_gb": peak_gb()}


def llama_cpp(options):
    """One slot, which keeps the last prompt's prefix. More slots would not read prompts any faster."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --parallel 1 --ctx-size 4096 --threads 2 --jinja"
    flags += " --reasoning-budget 0 --cache-ram 0"
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=30, timeout=900)

    def ask(program, text):
        messages, offered = message(program, text)
        schema = {"type": "object", "properties": {"label": {"enum": offered}}, "required": ["label"]}
        reply = client.chat.completions.create(
            model="any",
            messages=messages,
            temperature=0,
            response_format={"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
            extra_body={"chat_template_kwargs": {"enable_thinking": False}},
        )
        return json.loads(reply.choices[0].message.content)["label"]

    command = [options.llama_server, "--model", options.gguf, *flags.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            return timed(options.data, lambda program, texts: [ask(program, text) for text in texts])
        finally:
            server.terminate()


CONTESTANTS = {
    "embedded, int8": (embedded, "int8"),
    "embedded, bfloat16": (embedded, "bfloat16"),
    "embedded, float32": (embedded, "float32"),
    "transformers": (generate,),
    "llama.cpp, 1 slot": (llama_cpp,),
}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", default=list(CONTESTANTS), choices=list(CONTESTANTS))
    arguments.add_argument("--llama-server", default="llama-server")
    arguments.add_argument("--gguf", help="the same weights, converted for llama.cpp as Q8_0")
    options, results = arguments.parse_args(), Results("embedded_model")
    results.once("hardware", hardware)
    for name in options.only:
        measure, *settings = CONTESTANTS[name]
        if name not in results:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                results.put(name, pool.submit(measure, options, *settings).result())
