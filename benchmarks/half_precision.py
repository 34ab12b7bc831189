"""Compare the scores of PaySim's test rows in bfloat16 with those in float32."""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.cases import make_parser, prompted_llm
from benchmarks.measuring import print_header, print_row
from benchmarks.timing import timed
from harness.engines.backends import Engines

CASES = [("list", 0), ("text", 0), ("markdown", 0), ("list", 4), ("text", 16), ("markdown", 64)]


def main():
    arguments = make_parser(__doc__, rows=256).parse_args()
    engines_by_dtype = {"float32": Engines(), "bfloat16": Engines()}
    print_header("template", "shots", "float32 ROC-AUC", "bfloat16", "mean error", "distinct")
    for case in CASES:
        scores = {}
        for dtype, engines in engines_by_dtype.items():
            arguments.dtype = dtype
            dataset, job, llm = prompted_llm(arguments, "paysim", *case)
            prompts = llm.prompts(job.test, 0)
            scores[dtype], _ = timed(engines.get(llm.engine), prompts)
        labels = dataset.table.labels[job.test.index]
        distinct_prompts = {prompt.tail for prompt in prompts}
        print_row(
            *case,
            f"{roc_auc_score(labels, scores['float32']):.4f}",
            f"{roc_auc_score(labels, scores['bfloat16']):.4f}",
            f"{np.abs(scores['float32'] - scores['bfloat16']).mean():.3f}",
            f"{len(set(scores['bfloat16'])) / len(distinct_prompts):.0%}",
        )


if __name__ == "__main__":
    main()
