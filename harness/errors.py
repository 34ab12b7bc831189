"""The errors that reach a user as one message, without a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class HarnessError(Exception):
    """A failure whose message names the place, the cause and the way out."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(HarnessError):
    """The request is wrong, so the run stops (exit status 2)."""


class CellError(HarnessError):
    """One cell could not be scored; the others go on (exit status 1)."""


class TooLongError(CellError):
    """A prompt exceeds the model's context length."""


def printable(text: str) -> str:
    """Escape control characters other than tabs and newlines, which could command a terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def first_line(error: BaseException) -> str:
    """The first line of an error, without the stack traces and advice that libraries append."""
    return str(error).strip().partition("\n")[0]


def failure_reason(error: BaseException) -> str:
    """One line about an error, with its type if it comes from a library."""
    kind = "" if isinstance(error, HarnessError) else f"{type(error).__name__}: "
    return kind + first_line(error)


def suggest(name: str, choices: Iterable[str]) -> str:
    """Suggest the nearest valid name, and list the first of the valid ones."""
    names = [str(choice) for choice in choices]
    by_lower = {choice.lower(): choice for choice in names}
    near = get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    hint = f"Did you mean '{by_lower[near[0]]}'? " if near else ""
    more = ", ..." if len(names) > 20 else ""
    return f"{hint}Choose from: {', '.join(names[:20])}{more}."
