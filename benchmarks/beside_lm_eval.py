"""Our scoring and lm-evaluation-harness on the same prompts. Needs the `bench` extra."""

import time

import numpy as np
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from benchmarks.cases import make_parser, prompted_llm
from benchmarks.measuring import print_header, print_row


def peer_scores(peer, texts, labels):
    requests = [
        Instance("loglikelihood", {}, (text, label), 0) for text in texts for label in labels
    ]
    began = time.perf_counter()
    answers = np.array([value for value, _ in peer.loglikelihood(requests, disable_tqdm=True)])
    return answers[1::2] - answers[::2], len(texts) / (time.perf_counter() - began)


def main():
    parser = make_parser(__doc__, rows=256)
    parser.add_argument("--peer-rows", type=int, help="time the peer on fewer; it shares no work")
    arguments = parser.parse_args()
    peer = HFLM(arguments.model, dtype=arguments.dtype, device="cpu", softmax_dtype="float32")
    print_header("shots", "ours", "lm-eval", "its rows", "its batch", "ratio", "correlation")
    for shots in (16, 64):
        dataset, job, llm = prompted_llm(arguments, "paysim", "markdown", shots)
        llm.start()
        began = time.perf_counter()  # ours includes rendering the rows, and both tokenize
        batches = list(llm.apply(job.test, job.context))
        speed = len(job.test) / (time.perf_counter() - began)
        ours = {row: score for b in batches for row, score in zip(b.rows, b.scores, strict=True)}
        dataset.engines.close()

        rows = job.test.index[: arguments.peer_rows]
        texts = [llm.prompter(job.test, 0).text(job.test.loc[[row]]) for row in rows]
        trials = {}
        for peer.batch_size_per_gpu in (1, 4):
            trials[peer.batch_size] = peer_scores(peer, texts[:4], dataset.task.label_words)[1]
        peer.batch_size_per_gpu = max(trials, key=trials.get)
        scores, peer_speed = peer_scores(peer, texts, dataset.task.label_words)
        agreement = np.corrcoef(scores, [ours[row] for row in rows])[0, 1]
        figures = f"{speed:.1f}", f"{peer_speed:.2f}", len(rows), peer.batch_size
        print_row(shots, *figures, f"{speed / peer_speed:.0f}", f"{agreement:.3f}")


if __name__ == "__main__":
    main()
