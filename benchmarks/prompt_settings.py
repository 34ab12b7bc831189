"""Measure the ROC-AUC on PaySim's validation rows, changing one prompt setting at a time."""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.cases import make_parser, prompted_llm
from benchmarks.measuring import print_header, print_row
from benchmarks.timing import timed
from harness.config.choices import DEFAULT_LLM
from harness.engines.backends import Engines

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
    arguments = make_parser(__doc__, rows=96, model=DEFAULT_LLM).parse_args()
    engines = Engines()
    print_header("change", "mean", "lowest")
    for change in CHANGES:
        aucs = []
        for seed, template in enumerate(["markdown", "list"] * 2, start=10):
            dataset, job, llm = prompted_llm(arguments, "paysim", template, 16, seed, set=change)
            rows = dataset.split.validation.sample(arguments.rows).rows()
            prompts = llm.prompts(job.pipeline.mask.apply(dataset.table.features.iloc[rows]), 0)
            scores, _ = timed(engines.get(llm.engine), prompts)
            aucs.append(roc_auc_score(dataset.table.labels[rows], scores))
        name = "".join(f"`{key}={value}`" for key, value in change.items()) or "none"
        print_row(name, f"{np.mean(aucs):.3f}", f"{min(aucs):.3f}")


if __name__ == "__main__":
    main()
