"""The memory that embedding many simulated rows takes, beyond the result."""

import argparse
import tempfile

import harness
from benchmarks.cases import single_job
from benchmarks.measuring import measured, print_header, print_row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=2, help="fewer make the run shorter")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        options = {"data": harness.simulate(arguments.rows), "shots": 16, "template": "values"}
        options |= {"columns": arguments.columns, "out": out}
        dataset, job = single_job(method="lightgbm:encoder-embedding", **options)
        job.pipeline.fit_views(job.data, job.context)
        print_header("rows", "result, MB", "peak less the result, MB", "seconds")
        for count in (1000, arguments.rows, arguments.rows):  # the last reads the store
            rows = dataset.table.features.iloc[:count]
            result, seconds, peak = measured(lambda rows=rows: job.pipeline.transform(rows))
            size = result.size * 4 / 1e6
            print_row(f"{count:,}", f"{size:.0f}", f"{peak - size:.0f}", f"{seconds:.1f}")
            del result


if __name__ == "__main__":
    main()
