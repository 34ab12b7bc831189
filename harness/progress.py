"""Messages and progress. Both go to standard error, and the `harness` logger quietens both."""

import logging
import sys
import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from harness.errors import printable

_SECONDS_BETWEEN_LINES = 15
_console = Console(stderr=True)  # It is shared, so that messages appear above the bar.


class _ConsoleHandler(logging.Handler):
    """Prints messages, unless the program has set up its own logging to the terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        handlers = list(logger.handlers)
        if logger.propagate:
            handlers += logging.root.handlers
        streams = [getattr(handler, "stream", None) for handler in handlers]
        if sys.stderr not in streams and sys.stdout not in streams:
            text = record.getMessage()
            _console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _escape_control_characters(record: logging.LogRecord) -> bool:
    """Messages quote users' data, which must not command a terminal."""
    record.msg = printable(record.getMessage())
    record.args = ()
    return True


logger = logging.getLogger("harness")
logger.addFilter(_escape_control_characters)
logger.addHandler(_ConsoleHandler())
if logger.level == logging.NOTSET:  # A script may have set it before this module was imported.
    logger.setLevel(logging.INFO)


class ProgressBar:
    """A bar in a terminal, and an occasional log message elsewhere."""

    def __init__(self, effort: float) -> None:
        self._total = effort
        self._done = 0.0
        self._label = ""
        self._time_left = ""
        self._started_at = self._logged_at = time.monotonic()
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=_console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            disable=not (_console.is_terminal and logger.isEnabledFor(logging.INFO)),
        )
        self._task = self._bar.add_task("", total=effort, left="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def begin(self, label: str) -> None:
        self._label = label
        self._bar.update(self._task, description=printable(label))

    def restart_clock(self) -> None:
        """Call it after a wait that says nothing about the remaining work, such as a download."""
        self._total -= self._done
        self._done = 0.0
        self._started_at = time.monotonic()

    def advance(self, effort: float) -> None:
        self._done += effort
        elapsed = time.monotonic() - self._started_at
        seconds_left = elapsed * max(0, self._total - self._done) / self._done
        self._time_left = f"about {timedelta(seconds=round(seconds_left))} left"
        self._bar.update(self._task, advance=effort, left=self._time_left)
        self._show(self._label)

    def report(self, activity: str) -> None:
        """Say what the current cell is doing while it has no scores to show."""
        self._show(f"{self._label}: {activity}")

    def _show(self, description: str) -> None:
        self._bar.update(self._task, description=printable(description))
        now = time.monotonic()
        if self._bar.disable and now - self._logged_at > _SECONDS_BETWEEN_LINES:
            self._logged_at = now
            percentage = f"{self._bar.tasks[0].percentage:3.0f}%"
            status = ", ".join(filter(None, [percentage, self._time_left]))
            logger.info(f"{status}: {description}")
