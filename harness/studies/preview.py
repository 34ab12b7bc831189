"""The exact prompts that a run would use."""

from dataclasses import replace
from functools import cache
from typing import Any

from harness.methods.text.llm import PromptedLlm
from harness.progress import say
from harness.running.dataset import Dataset
from harness.running.experiment import Experiment
from harness.running.grid import only_cell


def preview(request: Experiment, seed: int, rows: list[int]) -> list[dict[str, Any]]:
    """A record for each row, or for each of its windows. Without rows, the first test fraud's."""
    cell = only_cell(request, "llm", seed)
    bench = Dataset(request)
    records = []

    @cache
    def fit(fold: int) -> PromptedLlm:
        job = bench.job(replace(cell, fold=fold))
        assert isinstance(job.learner, PromptedLlm)
        job.learner.fit(*job.train, job.context)
        return job.learner

    for row, asked in bench.chosen(rows):
        learner = fit(bench.testing(cell, row).fold)
        for member in range(learner.members):
            prompter = learner.prompter(asked, member)
            (prompt,) = prompter.prompts(asked)
            if row in prompter.shot_rows:
                say(f"Row {row} is one of its own shots, so no run would ask about it.")
            if not learner.fits(prompt.positions):
                say(f"Row {row} needs {prompt.positions:,} tokens, more than the model holds.")
            records.append(
                {
                    "row": row,
                    "prompt": prompter.text(asked),
                    "token_ids": list(prompt.ids),
                    "label_ids": [list(label) for label in prompt.labels],
                    "shot_rows": prompter.shot_rows,
                }
            )
    return records
