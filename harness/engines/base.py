"""The input and output types that all backends share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Ids = tuple[int, ...]


class LogProbTerm(NamedTuple):
    """One term of a prompt's log-odds: sign * log P(token | prefix + context)."""

    context: Ids
    token: int
    sign: int


@dataclass(frozen=True)
class Prompt:
    """A tokenized prompt, split into a shared `prefix` and a row's `tail`, which is never empty."""

    prefix: Ids
    tail: Ids
    labels: tuple[Ids, Ids]  # legitimate first

    @property
    def ids(self) -> Ids:
        return self.prefix + self.tail

    @property
    def positions(self) -> int:
        """The number of context positions needed to score this prompt."""
        return len(self.prefix) + len(self.tail) + max(map(len, self.labels)) - 1

    def reads(self) -> list[LogProbTerm]:
        """Return the terms that sum to the log-odds, one for each token of each label."""
        return [
            LogProbTerm(self.tail + label[:index], token, sign)
            for label, sign in zip(self.labels, (-1, 1), strict=True)
            for index, token in enumerate(label)
        ]


class ScoredBatch(NamedTuple):
    """A finished batch: indices into the list of prompts, and their log-odds of fraud."""

    indices: list[int]
    log_odds: NDArray[np.float64]


class Engine(Protocol):
    """A loaded language model that scores prompts."""

    description: str
    alive: bool  # false once the engine can no longer score

    def score(self, prompts: Sequence[Prompt]) -> Iterator[ScoredBatch]:
        """Yield each batch as it finishes, so that the caller can store it."""

    def close(self) -> None:
        """Free the model's memory."""


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the length of the longest common prefix of two sequences."""
    for index, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            return index
    return min(len(first), len(second))


def group_duplicates(prompts: Sequence[Prompt]) -> list[list[int]]:
    """Group the indices of identical prompts. The groups are sorted by their tokens."""
    rank_by_id: dict[int, int] = {}  # keyed by `id`, so that a long prefix is hashed only once
    ranks: dict[Ids, int] = {}
    groups: dict[tuple[int, Ids, tuple[Ids, Ids]], list[int]] = {}
    for index, prompt in enumerate(prompts):
        if id(prompt.prefix) not in rank_by_id:
            rank_by_id[id(prompt.prefix)] = ranks.setdefault(prompt.prefix, len(ranks))
        key = rank_by_id[id(prompt.prefix)], prompt.tail, prompt.labels
        groups.setdefault(key, []).append(index)
    return [groups[key] for key in sorted(groups)]


def sum_log_odds(
    prompts: Sequence[Prompt], groups: Sequence[list[int]], log_probs: Sequence[float]
) -> ScoredBatch:
    """Sum each group's terms into log-odds, and repeat the result for every prompt in it.

    `log_probs` has one value for each term, in the order of the groups.
    """
    terms = [
        (index, read.sign)
        for index, group in enumerate(groups)
        for read in prompts[group[0]].reads()
    ]
    group_indices, signs = np.array(terms).T
    log_odds = np.bincount(group_indices, signs * np.asarray(log_probs)).astype(np.float64)
    indices = [index for group in groups for index in group]
    return ScoredBatch(indices, log_odds.repeat([*map(len, groups)]))
