"""Time our scoring against lm-evaluation-harness on the same prompts. Needs the `bench` extra."""

import tempfile
import time

import numpy as np
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from benchmarks.cases import make_parser, prompted_llm
from benchmarks.measuring import print_header, print_row


def score_with_harness(job, llm):
    """Return the scores by row id, and the rows per second, which include rendering the rows."""
    llm.start()
    started = time.perf_counter()
    batches = list(llm.apply(job.test, job.context))
    speed = len(job.test) / (time.perf_counter() - started)
    job.context.engines.close()
    scores = {}
    for batch in batches:
        scores.update(zip(batch.rows, batch.scores, strict=True))
    return scores, speed


def score_with_peer(peer, texts, labels):
    """Return lm-eval's log-odds, and its rows per second. Like ours, these include tokenizing."""
    requests = [
        Instance("loglikelihood", {}, (text, label), 0) for text in texts for label in labels
    ]
    started = time.perf_counter()
    answers = np.array([value for value, _ in peer.loglikelihood(requests, disable_tqdm=True)])
    return answers[1::2] - answers[::2], len(texts) / (time.perf_counter() - started)


def main():
    parser = make_parser(__doc__, rows=256)
    parser.add_argument(
        "--peer-rows", type=int, help="time lm-eval on fewer rows, since its time per row is fixed"
    )
    arguments = parser.parse_args()
    peer = HFLM(arguments.model, dtype=arguments.dtype, device="cpu", softmax_dtype="float32")
    print_header("shots", "ours", "lm-eval", "its rows", "its batch", "ratio", "correlation")
    for shots in (16, 64):
        with tempfile.TemporaryDirectory() as out:  # A new folder has no cached scores.
            dataset, job, llm = prompted_llm(arguments, "paysim", "markdown", shots, out=out)
            scores, speed = score_with_harness(job, llm)

        rows = job.test.index[: arguments.peer_rows]
        texts = [llm.prompter(job.test, 0).text(job.test.loc[[row]]) for row in rows]
        labels = dataset.task.label_words
        speed_by_batch_size = {}
        for batch_size in (1, 4):
            peer.batch_size_per_gpu = batch_size
            _, speed_by_batch_size[batch_size] = score_with_peer(peer, texts[:4], labels)
        peer.batch_size_per_gpu = max(speed_by_batch_size, key=speed_by_batch_size.get)
        peer_scores, peer_speed = score_with_peer(peer, texts, labels)
        correlation = np.corrcoef(peer_scores, [scores[row] for row in rows])[0, 1]
        print_row(
            shots,
            f"{speed:.1f}",
            f"{peer_speed:.2f}",
            len(rows),
            peer.batch_size,
            f"{speed / peer_speed:.0f}",
            f"{correlation:.3f}",
        )


if __name__ == "__main__":
    main()
