"""Run by distill.py in a peer's own environment. Prints, for each target, the share sent and the agreement.

Agreement is counted one way for all: over every fresh row, with a row that goes to the teacher agreeing.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np


def bargain(rows):
    """It has no student, so it gets logistic regression. The rows that it samples are not held against it."""
    from BARGAIN import BARGAIN_A, Oracle, Proxy
    from sklearn.linear_model import LogisticRegression

    student = LogisticRegression(C=20, max_iter=1000).fit(rows["vectors"], rows["labels"])
    guesses, confidence = student.predict(rows["fresh_vectors"]), student.predict_proba(rows["fresh_vectors"]).max(1)
    teachers = rows["fresh_labels"]

    class Student(Proxy):
        def proxy_func(self, row):
            return guesses[row], confidence[row]

    class Teacher(Oracle):
        def oracle_func(self, row, guess):
            return guess == teachers[row], teachers[row]

    for target in (0.85, 0.88, 0.9, 0.92, 0.93, 0.94, 0.95, 0.96, 0.97):
        cascade = BARGAIN_A(Student(verbose=False), Teacher(verbose=False), target=target, delta=0.05, verbose=False)
        was_sent = np.array(cascade.process(list(range(len(teachers))), return_oracle_usage=True)[1])
        yield target, confidence >= confidence[~was_sent].min(initial=2), guesses


def tracer(rows):
    """Its target is the agreement among the rows that it answers. Gradient boosting is skipped, as its docs advise."""
    import tracer

    for target in (0.9, 0.95):
        with tempfile.TemporaryDirectory() as folder:
            lines = (json.dumps({"input": str(n), "teacher": str(label)}) for n, label in enumerate(rows["labels"]))
            Path(folder, "traces.jsonl").write_text("\n".join(lines))
            config = tracer.FitConfig(target, frontier_targets=(target,), skip_candidates=("gbt",), verbose=False)
            fit = tracer.fit(Path(folder, "traces.jsonl"), Path(folder, "fit"), rows["vectors"], config)
            if not fit.manifest.selected_method:
                yield target, np.zeros(len(rows["fresh_labels"]), dtype=bool), rows["fresh_labels"]
                continue
            routed = tracer.load_router(Path(folder, "fit")).predict_batch(rows["fresh_vectors"])
            yield target, np.array(routed["handled"]), np.array(routed["labels"])


if __name__ == "__main__":
    data, points = np.load(sys.argv[2]), {}
    for target, is_local, answers in {"bargain": bargain, "tracer": tracer}[sys.argv[1]](data):
        disagreement = (is_local & (answers != data["fresh_labels"])).mean()
        points[target] = {"sent": float(1 - is_local.mean()), "agreement": float(1 - disagreement)}
    print(json.dumps(points))
