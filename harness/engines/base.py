"""What every backend takes and gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from harness.errors import CellError

Ids = tuple[int, ...]


class Read(NamedTuple):
    """One term of a prompt's log-odds: sign * log P(token | prefix + context)."""

    context: Ids
    token: int
    sign: int


@dataclass(frozen=True)
class Prompt:
    """A prompt cut where it stops being the same as its neighbours. `tail` is never empty."""

    prefix: Ids
    tail: Ids
    labels: tuple[Ids, Ids]  # legitimate first

    @property
    def ids(self) -> Ids:
        return self.prefix + self.tail

    @property
    def positions(self) -> int:
        """How much of the model's context scoring takes."""
        return len(self.prefix) + len(self.tail) + max(map(len, self.labels)) - 1

    def reads(self) -> list[Read]:
        return [
            Read(self.tail + label[:at], token, sign)
            for label, sign in zip(self.labels, (-1, 1), strict=True)
            for at, token in enumerate(label)
        ]


class Scored(NamedTuple):
    """A finished batch: positions in the list of prompts, and their log-odds of fraud."""

    indices: list[int]
    log_odds: NDArray[np.float64]


class Engine(Protocol):
    description: str

    def score(self, prompts: Sequence[Prompt]) -> Iterator[Scored]:
        """Yield each batch as it finishes, so that the caller can store it."""

    def close(self) -> None:
        """Give back the model's memory."""


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the beginning that two sequences share."""
    for at, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            return at
    return min(len(first), len(second))


def log_odds(prompts: Sequence[Prompt], log_probs: Sequence[float]) -> NDArray[np.float64]:
    """Sum the log-probabilities of all the prompts' reads, given in order, by prompt."""
    terms = [(at, read.sign) for at, prompt in enumerate(prompts) for read in prompt.reads()]
    owners, signs = np.array(terms).T
    return np.bincount(owners, signs * np.asarray(log_probs)).astype(np.float64)


def distinct(prompts: Sequence[Prompt]) -> list[list[int]]:
    """The positions of equal prompts, grouped, in the order of their tokens."""
    prefixes: dict[int, int] = {}  # by identity, so that a long prefix is hashed once
    ranks: dict[Ids, int] = {}
    groups: dict[tuple[int, Ids, tuple[Ids, Ids]], list[int]] = {}
    for at, prompt in enumerate(prompts):
        if id(prompt.prefix) not in prefixes:
            prefixes[id(prompt.prefix)] = ranks.setdefault(prompt.prefix, len(ranks))
        groups.setdefault((prefixes[id(prompt.prefix)], prompt.tail, prompt.labels), []).append(at)
    return [groups[key] for key in sorted(groups)]


def spread(groups: Sequence[list[int]], scores: NDArray[np.float64]) -> Scored:
    """Give each group's one score to all of its prompts."""
    return Scored([at for group in groups for at in group], scores.repeat([*map(len, groups)]))


Question = tuple[Ids, list[int]]  # token ids, and the next tokens to give log-probabilities for


def questions(prompt: Prompt) -> list[Question]:
    """For backends that answer one position at a time. Labels of one token make one question."""
    by_context: dict[Ids, list[int]] = {}
    for context, token, _ in prompt.reads():
        by_context.setdefault(context, []).append(token)
    return [(prompt.prefix + context, tokens) for context, tokens in by_context.items()]


def answered(prompt: Prompt, answers: Iterator[dict[int, float]]) -> list[float]:
    """Take the answers to a prompt's questions, and give the log-probability of each read."""
    reads = prompt.reads()
    by_context = {context: next(answers) for context in dict.fromkeys(r.context for r in reads)}
    found = [by_context[context].get(token, np.nan) for context, token, _ in reads]
    if not np.isfinite(found).all():
        raise CellError(
            "vLLM did not return a log-probability for every label token. It must support"
            " logprob_token_ids, as version 0.32 does."
        )
    return found
