"""What bfloat16 does to the scores of PaySim's test rows, against float32."""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.cases import make_parser, prompted_llm
from benchmarks.measuring import print_header, print_row
from benchmarks.timing import timed
from harness.engines.backends import Engines

CASES = [("list", 0), ("text", 0), ("markdown", 0), ("list", 4), ("text", 16), ("markdown", 64)]


def main():
    arguments = make_parser(__doc__, rows=256).parse_args()
    engines = {"float32": Engines(), "bfloat16": Engines()}
    print_header("template", "shots", "float32 ROC-AUC", "bfloat16", "mean error", "distinct")
    for case in CASES:
        scores = []
        for arguments.dtype, loaded in engines.items():
            dataset, job, llm = prompted_llm(arguments, "paysim", *case)
            prompts = llm.prompts(job.test, 0)
            scores.append(timed(loaded.get(llm.engine), prompts)[0])
        areas = (f"{roc_auc_score(dataset.table.labels[job.test.index], s):.4f}" for s in scores)
        distinct = len(set(scores[1])) / len({prompt.tail for prompt in prompts})
        print_row(*case, *areas, f"{np.abs(scores[0] - scores[1]).mean():.3f}", f"{distinct:.0%}")


if __name__ == "__main__":
    main()
