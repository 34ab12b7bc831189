"""What every backend takes and gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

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
    alive: bool  # false once it can score no more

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


def scored(
    prompts: Sequence[Prompt], groups: Sequence[list[int]], log_probs: Sequence[float]
) -> Scored:
    """Sum each group's reads, whose log-probabilities come in order, for all of its prompts."""
    terms = [
        (at, read.sign) for at, group in enumerate(groups) for read in prompts[group[0]].reads()
    ]
    owners, signs = np.array(terms).T
    log_odds = np.bincount(owners, signs * np.asarray(log_probs)).astype(np.float64)
    return Scored([at for group in groups for at in group], log_odds.repeat([*map(len, groups)]))
