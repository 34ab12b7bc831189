"""Measuring the time and peak memory of a call or a command, and printing Markdown tables."""

import subprocess
import sys
import threading
import time
from contextlib import suppress


def measure(work, process=None):
    """Call `work`. Return its result, the seconds, and the peak MB including child processes."""
    import psutil

    process = process or psutil.Process()
    done = threading.Event()
    peak_bytes = 0

    def watch():
        nonlocal peak_bytes
        while not done.wait(0.05):
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in processes))

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    result = work()
    done.set()
    return result, time.perf_counter() - started, peak_bytes / 1e6


def measure_python(*arguments):
    """Run a new interpreter with these arguments, and return its seconds and peak MB."""
    import psutil

    command = [sys.executable, *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    (_, errors), seconds, peak_mb = measure(process.communicate, process)
    if process.returncode:
        raise RuntimeError(errors)
    return seconds, peak_mb


def print_costs(commands):
    """Run each titled list of Python's arguments, and print a table of the time and memory."""
    print_header("", "seconds", "peak MB")
    for title, command in commands.items():
        seconds, peak_mb = measure_python(*command)
        print_row(title, f"{seconds:.1f}", f"{peak_mb:,.0f}")


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))
