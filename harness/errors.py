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
    """Its text does not fit the model."""


def printable(text: str) -> str:
    """Text that cannot command a terminal: of control characters, only tabs and newlines stay."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def first_line(error: BaseException) -> str:
    """Libraries append stack traces and advice of their own."""
    return str(error).strip().partition("\n")[0]


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or all of them if they are few."""
    names = [str(choice) for choice in choices]
    by_lower = {choice.lower(): choice for choice in names}
    near = get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    hint = f"Did you mean '{by_lower[near[0]]}'? " if near else ""
    more = ", ..." if len(names) > 20 else ""
    return f"{hint}Choose from: {', '.join(names[:20])}{more}."
