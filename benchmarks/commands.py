"""Wall time and peak memory of whole commands, helper processes included."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

import harness
from benchmarks.cases import SMALL
from benchmarks.timing import print_header, print_row

LLM = f"run simulated -m llm -t markdown -k 16 --seeds 1 --model {SMALL}"
TREE = "run paysim --data large.csv -m lightgbm -k all --seeds 1"
COMMANDS = {
    "`harness --help`": "--help",
    "`harness demo`": "demo",
    "the demo, asked again": "demo",
    "`harness table` on the demo, all metrics": "table runs/demo --format json",
    "one LLM cell, 500 test rows": f"{LLM} --test-rows 500 --out small",
    "one LLM cell, 5,000 test rows": f"{LLM} --test-rows 5000 --out large",
    "`-m lightgbm -k all`, a CSV of 6.4 million rows": TREE,
    "that, asked again": TREE,
}


def measure(command, folder):
    began, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen([sys.executable, "-m", "harness", *command.split()], cwd=folder, **quiet)
    while True:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(True)]))
        with suppress(psutil.TimeoutExpired):
            assert process.wait(0.1) == 0, command
            return time.perf_counter() - began, peak


def main():
    with tempfile.TemporaryDirectory() as folder:
        harness.simulate(6_362_620, fraud_rate=0.0013).to_csv(
            Path(folder, "large.csv"), index=False
        )
        print_header("command", "seconds", "peak MB")
        for name, command in COMMANDS.items():
            seconds, peak = measure(command, folder)
            print_row(name, f"{seconds:.2f}", f"{peak / 1e6:,.0f}")


if __name__ == "__main__":
    main()
