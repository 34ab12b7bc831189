"""The exact prompts that a run would use."""

from typing import Any

from harness.errors import InputError
from harness.experiment.bench import Bench
from harness.experiment.grid import expand
from harness.experiment.progress import say
from harness.experiment.request import Request
from harness.methods.learners.llm import PromptedLlm


def preview(request: Request, seed: int, rows: list[int]) -> list[dict[str, Any]]:
    """A record for each row, or for each of its windows. Without rows, the first test fraud's."""
    cells = expand(request.model_copy(update={"method": ["llm"], "seeds": seed + 1}))
    if len(cells := [cell for cell in cells if cell.seed == seed]) > 1:
        raise InputError("A prompt has one shot count, one model and one value of each setting.")
    bench = Bench(request)
    job = bench.job(cells[0])
    learner, features = job.learner, bench.table.features
    assert isinstance(learner, PromptedLlm)
    learner.fit(*job.train, job.context)
    records = []
    for row in rows or [int(bench.split.test.fraud[0])]:
        if not 0 <= row < len(features):
            raise InputError(f"There is no row {row}. Rows go from 0 to {len(features) - 1}.")
        for member in range(learner.members):
            prompter = learner.prompter(asked := features.iloc[[row]], member)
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
