"""Scoring through vLLM, offline or served, which answers for one position at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from harness.engines.base import Ids, Prompt, Scored, scored
from harness.errors import CellError

Question = tuple[Ids, list[int]]  # token ids, and the next tokens to give log-probabilities for


def check_room(prompts: Sequence[Prompt], limit: int | None, holder: str) -> None:
    needed = max(prompt.positions for prompt in prompts) + 1  # with the token that it generates
    if limit and needed > limit:
        raise CellError(f"A prompt needs {needed:,} tokens; {holder} has room for {limit:,}.")


def questions(prompt: Prompt) -> list[Question]:
    """Labels of one token make one question."""
    by_context: dict[Ids, list[int]] = {}
    for context, token, _ in prompt.reads():
        by_context.setdefault(context, []).append(token)
    return [(prompt.prefix + context, tokens) for context, tokens in by_context.items()]


def answered(
    prompts: Sequence[Prompt], groups: Sequence[list[int]], answers: Iterator[dict[int, float]]
) -> Scored:
    """The groups' scores, from the answers to their questions in order."""
    found = []
    for group in groups:
        reads = prompts[group[0]].reads()
        by_context = {context: next(answers) for context in dict.fromkeys(r.context for r in reads)}
        found += [by_context[context].get(token, np.nan) for context, token, _ in reads]
    if not np.isfinite(found).all():
        raise CellError(
            "vLLM did not return a log-probability for every label token. It must support"
            " logprob_token_ids, as version 0.32 does."
        )
    return scored(prompts, groups, found)
