"""Scoring logic for vLLM, offline or as a server, which scores one position per request."""

from collections.abc import Iterator, Sequence

import numpy as np

from harness.engines.base import Ids, Prompt, ScoredBatch, sum_log_odds
from harness.errors import CellError

# A query holds input token ids, and the next tokens whose log-probabilities are needed.
TokenQuery = tuple[Ids, list[int]]


def check_context_length(prompts: Sequence[Prompt], limit: int | None, engine_name: str) -> None:
    """Raise an error if the longest prompt does not fit in `limit` tokens."""
    needed = max(prompt.positions for prompt in prompts) + 1  # vLLM also generates one token
    if limit and needed > limit:
        raise CellError(f"A prompt needs {needed:,} tokens; {engine_name} has room for {limit:,}.")


def token_queries(prompt: Prompt) -> list[TokenQuery]:
    """Return the queries needed to score a prompt. Single-token labels need only one."""
    by_context: dict[Ids, list[int]] = {}
    for context, token, _ in prompt.reads():
        by_context.setdefault(context, []).append(token)
    return [(prompt.prefix + context, tokens) for context, tokens in by_context.items()]


def score_responses(
    prompts: Sequence[Prompt], groups: Sequence[list[int]], responses: Iterator[dict[int, float]]
) -> ScoredBatch:
    """Compute the groups' log-odds from the responses to their queries, which come in order."""
    log_probs = []
    for group in groups:
        reads = prompts[group[0]].reads()
        contexts = dict.fromkeys(read.context for read in reads)
        by_context = {context: next(responses) for context in contexts}
        log_probs += [by_context[context].get(token, np.nan) for context, token, _ in reads]
    if not np.isfinite(log_probs).all():
        raise CellError(
            "vLLM did not return a log-probability for every label token. It must support"
            " logprob_token_ids, as version 0.32 does."
        )
    return sum_log_odds(prompts, groups, log_probs)
