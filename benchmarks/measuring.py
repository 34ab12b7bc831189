"""The seconds and the peak memory of a call or a command, with its child processes."""

import subprocess
import sys
import threading
import time
from contextlib import suppress


def measured(work, process=None):
    """Its result, seconds and peak megabytes."""
    import psutil

    process, done, peak = process or psutil.Process(), threading.Event(), [0]

    def watch():
        while not done.wait(0.05):
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak[0] = max(peak[0], sum(own.memory_info().rss for own in family))

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    result = work()
    done.set()
    return result, time.perf_counter() - began, peak[0] / 1e6


def python(*arguments):
    """Seconds and peak megabytes of a new interpreter."""
    import psutil

    command = [sys.executable, *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    (_, errors), seconds, peak = measured(process.communicate, process)
    if process.returncode:
        raise RuntimeError(errors)
    return seconds, peak


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))
