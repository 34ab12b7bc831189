"""ROC-AUC of prompt settings on PaySim's validation rows, one change at a time."""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.cases import fitted, make_parser
from benchmarks.measuring import print_header, print_row
from benchmarks.timing import timed
from harness.engines.backends import Engines
from harness.methods.text.llm import DEFAULT_MODEL

CHANGES = [
    {},
    {"llm.style": "chat"},
    {"llm.style": "turns"},
    {"llm.labels": "no,yes"},
    {"llm.labels": "legitimate,fraud"},
    {"llm.digits": 2},
    {"llm.order": "reversed"},
    {"llm.order": "shuffled"},
]


def main():
    arguments, engines = make_parser(__doc__, 96, DEFAULT_MODEL).parse_args(), Engines()
    print_header("change", "mean", "lowest")
    for change in CHANGES:
        areas = []
        for seed, template in enumerate(["markdown", "list"] * 2, start=10):
            bench, job = fitted(arguments, "paysim", template, 16, seed, set=change)
            rows = bench.split.validation.sample(arguments.rows).rows()
            prompts = job.learner.prompts(bench.table.features.iloc[rows], 0)
            scores, _ = timed(engines.get(job.learner.engine), prompts)
            areas.append(roc_auc_score(bench.table.labels[rows], scores))
        name = "".join(f"`{key}={value}`" for key, value in change.items()) or "none"
        print_row(name, f"{np.mean(areas):.3f}", f"{min(areas):.3f}")


if __name__ == "__main__":
    main()
