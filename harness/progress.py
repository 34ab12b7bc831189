"""Messages and progress, on standard error."""

import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from harness.errors import printable

_SECONDS_BETWEEN_LINES = 15
_console = Console(stderr=True)  # one for both, so that messages appear above the bar


def say(message: str) -> None:
    _console.print(printable(message), markup=False, highlight=False, emoji=False, soft_wrap=True)


class ProgressBar:
    """A bar in a terminal; elsewhere a line now and then."""

    def __init__(self, effort: float) -> None:
        self._total, self._done, self._label, self._left = effort, 0.0, "", ""
        self._began = self._said = time.monotonic()
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=_console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            disable=not _console.is_terminal,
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
        """After a wait that says nothing of the work ahead, such as a download."""
        self._total, self._done, self._began = self._total - self._done, 0.0, time.monotonic()

    def advance(self, effort: float) -> None:
        self._done += effort
        now = time.monotonic()
        seconds = (now - self._began) * max(0, self._total - self._done) / self._done
        self._left = f"about {timedelta(seconds=round(seconds))} left"
        self._bar.update(self._task, advance=effort, left=self._left)
        self._show(self._label)

    def report(self, activity: str) -> None:
        """What the cell is doing, while it has no scores to show for it."""
        self._show(f"{self._label}: {activity}")

    def _show(self, description: str) -> None:
        self._bar.update(self._task, description=printable(description))
        if self._bar.disable and time.monotonic() - self._said > _SECONDS_BETWEEN_LINES:
            self._said, done = time.monotonic(), f"{self._bar.tasks[0].percentage:3.0f}%"
            say(f"{', '.join(filter(None, [done, self._left]))}: {description}")
