"""Measure the memory that embedding many simulated rows takes, apart from the embeddings."""

import argparse
import tempfile
from functools import partial

import harness
from benchmarks.cases import single_job
from benchmarks.measuring import measure, print_header, print_row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=2, help="fewer columns run faster")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        options = {"data": harness.simulate(arguments.rows), "shots": 16, "template": "values"}
        options |= {"columns": arguments.columns, "out": out}
        dataset, job = single_job(method="lightgbm:encoder-embedding", **options)
        job.pipeline.fit_views(job.data, job.context)
        print_header("rows", "result, MB", "peak less the result, MB", "seconds")
        for count in (1000, arguments.rows, arguments.rows):  # The last pass reads the cache.
            rows = dataset.table.features.iloc[:count]
            result, seconds, peak_mb = measure(partial(job.pipeline.transform, rows))
            result_mb = result.size * 4 / 1e6
            other_mb = peak_mb - result_mb
            print_row(f"{count:,}", f"{result_mb:.0f}", f"{other_mb:.0f}", f"{seconds:.1f}")
            del result


if __name__ == "__main__":
    main()
