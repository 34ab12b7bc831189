"""The names of the learners and views."""

import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from harness.errors import InputError, suggest
from harness.methods.classical import classifiers as classical
from harness.methods.classical import column, constant, trees
from harness.methods.features import raw
from harness.methods.features import selection as selections
from harness.methods.graph import gcn, neighbours
from harness.methods.graph.links import LinkSettings
from harness.methods.policies import agents, bandits, rdqn
from harness.methods.step import Learner, Step, View
from harness.methods.text import embeddings, encoder, llm, logits, lora
from harness.methods.text.model import TextModel

LEARNERS: dict[str, type[Learner]] = {
    "llm": llm.PromptedLlm,
    "llm-lora": lora.LoraLlm,
    "encoder": encoder.Encoder,
    "random-forest": trees.RandomForest,
    "xgboost": trees.XGBoost,
    "lightgbm": trees.LightGbm,
    "logistic": classical.Logistic,
    "naive-bayes": classical.NaiveBayes,
    "knn": classical.Knn,
    "svm": classical.Svm,
    "decision-tree": classical.DecisionTree,
    "mlp": classical.Mlp,
    "dqn": agents.Dqn,
    "a2c": agents.A2c,
    "ppo": agents.Ppo,
    "linucb": bandits.LinUcb,
    "lints": bandits.LinThompson,
    "epsilon-greedy": bandits.EpsilonGreedy,
    "rdqn": rdqn.Rdqn,
    "gcn": gcn.Gcn,
    "gcn-dqn": gcn.GcnDqn,
    "column": column.ColumnScore,
    "pass-everything": constant.PassEverything,
}
VIEWS: dict[str, type[View]] = {
    "raw": raw.Raw,
    "llm-logits": logits.LlmLogits,
    "llm-embedding": embeddings.LlmEmbedding,
    "encoder-logits": logits.EncoderLogits,
    "encoder-embedding": embeddings.EncoderEmbedding,
    "neighbours": neighbours.NeighbourAggregates,
    "rough-set": selections.RoughSet,
    "chi2": selections.ChiSquared,
    "pearson": selections.Pearson,
    "forward": selections.Forward,
    "rfe": selections.Elimination,
}
STEPS: Mapping[str, type[Step]] = ChainMap[str, Any](LEARNERS, VIEWS)


def parse_method(method: str) -> tuple[str, tuple[str, ...]]:
    """`LEARNER` or `LEARNER:VIEW+VIEW`. A learner that reads text has no views."""
    learner, _, listed = method.partition(":")
    if learner == "column":
        if not listed:
            raise InputError("Name the column that holds the scores, as in -m column:risk.")
        return learner, (listed,)
    if learner not in LEARNERS:
        raise InputError(f"There is no method '{learner}'. {suggest(learner, LEARNERS)}")
    if issubclass(LEARNERS[learner], TextModel):
        if listed:
            raise InputError(f"'{learner}' reads text, so it takes no view. Write -m {learner}.")
        return learner, ()
    views = tuple(dict.fromkeys((listed or "raw").split("+")))
    for view in views:
        if view not in VIEWS:
            raise InputError(f"There is no view '{view}'. {suggest(view, VIEWS)}")
    return learner, views


def uses_graph(method: str, variant: str) -> bool:
    """By a stored line's names, which need not be those of a method that is installed."""
    if method.startswith("column:") or "edges=none" in variant.split():
        return False
    steps = (STEPS[name] for name in re.split("[:+]", method) if name in STEPS)
    return any(issubclass(step.Settings, LinkSettings) for step in steps)
