"""The learners and views by name: the built-in ones, and those that users register."""

import inspect
import re
from dataclasses import dataclass
from importlib import metadata
from typing import Any, NamedTuple

from harness.errors import InputError, failure_reason, suggest
from harness.methods.classical import classifiers, column, constant, trees
from harness.methods.features import raw, selection
from harness.methods.graph import gcn, neighbours
from harness.methods.plugins.code import UserCode
from harness.methods.plugins.estimator import EstimatorLearner, learner_class_for
from harness.methods.policies import agents, bandits, rdqn
from harness.methods.step import Learner, Step, View
from harness.methods.text import embeddings, encoder, llm, logits, lora
from harness.methods.text.view import TextView

ENTRY_POINT_GROUP = "tabular_harness.methods"

LEARNERS: dict[str, type[Learner]] = {
    "llm": llm.PromptedLlm,
    "llm-lora": lora.LoraLlm,
    "encoder": encoder.Encoder,
    "random-forest": trees.RandomForest,
    "xgboost": trees.XGBoost,
    "lightgbm": trees.LightGbm,
    "logistic": classifiers.Logistic,
    "naive-bayes": classifiers.NaiveBayes,
    "knn": classifiers.Knn,
    "svm": classifiers.Svm,
    "decision-tree": classifiers.DecisionTree,
    "mlp": classifiers.Mlp,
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
    "text-embedding": embeddings.TextEmbedding,
    "neighbours": neighbours.NeighbourAggregates,
    "rough-set": selection.RoughSet,
    "chi2": selection.ChiSquared,
    "pearson": selection.Pearson,
    "forward": selection.Forward,
    "rfe": selection.Elimination,
}
_BUILT_IN: dict[str, type[Step]] = {**LEARNERS, **VIEWS}


def register(name: str, method: Any = None, *, dataframe: bool | None = None) -> Any:
    """Add your own method under a name, for `run`, `fit`, `predict` and `stream`.

    Parameters
    ----------
    name : str
        The name to give to `method=` or `-m`. Registering a name again replaces it.
    method : scikit-learn classifier, or subclass of `harness.Learner` or `harness.View`
        Without it, `register` returns a class decorator.
    dataframe : bool, optional
        Whether a classifier gets the table's feature columns as a DataFrame, with their names and
        categories, instead of a numeric matrix. By default it does if it has a ColumnTransformer.

    Examples
    --------
    >>> from sklearn.ensemble import ExtraTreesClassifier
    >>> harness.register("extra-trees", ExtraTreesClassifier(n_estimators=200))
    >>> harness.run("simulated", method=["extra-trees", "lightgbm"], shots="all")
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(
            f"{name!r} cannot name a method. Use letters, digits, '-' and '_', as in"
            " harness.register('extra-trees', ExtraTreesClassifier())."
        )
    if name in _BUILT_IN:
        raise InputError(f"'{name}' is built in. Register yours as 'my-{name}', for example.")
    if method is None:
        return lambda decorated: register(name, decorated, dataframe=dataframe)

    if inspect.isclass(method) and issubclass(method, Learner | View):
        _check_is_complete(name, method)
        step_class = method
    else:
        step_class = learner_class_for(name, method, dataframe)
    LEARNERS.pop(name, None)
    VIEWS.pop(name, None)
    if issubclass(step_class, View):
        VIEWS[name] = step_class
    else:
        LEARNERS[name] = step_class
    return method


def _check_is_complete(name: str, step_class: Any) -> None:
    missing = sorted(step_class.__abstractmethods__)
    is_learner = issubclass(step_class, Learner)
    if is_learner and (step_class.score, step_class.apply) == (Learner.score, Learner.apply):
        missing.append("score")
    if missing:
        raise InputError(f"The class for '{name}' must define {' and '.join(missing)}.")


def find_step(name: str) -> type[Step] | None:
    """Find a learner or a view. An installed package is imported only if it offers this name."""
    if name not in LEARNERS and name not in VIEWS:
        for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP, name=name):
            _load_entry_point(entry_point)
    return LEARNERS.get(name) or VIEWS.get(name)


def installed_names() -> list[str]:
    """The names that installed packages offer, without importing them."""
    return sorted(metadata.entry_points(group=ENTRY_POINT_GROUP).names)


def _load_entry_point(entry_point: metadata.EntryPoint) -> None:
    try:
        method = entry_point.load()
    except Exception as error:  # It may come from any library that the package imports.
        raise InputError(
            f"The method '{entry_point.name}' cannot be loaded from {entry_point.value}:"
            f" {failure_reason(error)}. Install its package again."
        ) from error
    if not inspect.ismodule(method):  # A module registers its methods itself.
        register(entry_point.name, method)


def user_code(step_class: type[Step]) -> UserCode | None:
    """The code behind a step that a user has registered, or None for a built-in step."""
    is_built_in = step_class is EstimatorLearner or step_class in _BUILT_IN.values()
    return None if is_built_in else UserCode(step_class)


def settings_owner(step_class: type[Step]) -> type[Step]:
    """A view of a language model takes that model's settings."""
    if issubclass(step_class, TextView):
        return step_class.model_class or LEARNERS[step_class.source]
    return step_class


class MethodName(NamedTuple):
    """`LEARNER`, `LEARNER:VIEW+VIEW`, or `LEARNER:COLUMN` for a learner that takes a column."""

    learner: str
    views: tuple[str, ...] = ()
    column: str | None = None

    @classmethod
    def parse(cls, text: str) -> MethodName:
        name, _, rest = text.partition(":")
        learner = find_step(name)
        if learner is None or not issubclass(learner, Learner):
            hint = (
                f"It is a view, so write -m lightgbm:{name}." if learner else _hint(name, LEARNERS)
            )
            raise InputError(f"There is no method '{name}'. {hint}")
        if learner.takes_column:
            if not rest:
                raise InputError(f"Name the column that holds the scores, as in -m {name}:risk.")
            return cls(name, column=rest)
        if not learner.takes_views:
            if rest:
                reads = "text" if learner.reads_text else "the table's own columns"
                raise InputError(f"'{name}' reads {reads}, so it takes no view. Write -m {name}.")
            return cls(name)
        views = tuple(dict.fromkeys((rest or "raw").split("+")))
        for view in views:
            if not issubclass(find_step(view) or Step, View):
                raise InputError(f"There is no view '{view}'. {_hint(view, VIEWS)}")
        return cls(name, views)

    def __str__(self) -> str:
        rest = self.column or ("" if self.views == ("raw",) else "+".join(self.views))
        return f"{self.learner}:{rest}" if rest else self.learner

    @property
    def settings_owners(self) -> dict[str, type[Step]]:
        """The steps whose hyperparameters it takes, by the names that `--set` uses."""
        owners: dict[str, type[Step]] = {self.learner: LEARNERS[self.learner]}
        for name in self.views:
            view = VIEWS[name]
            owners[view.source if issubclass(view, TextView) else name] = settings_owner(view)
        return owners


def _hint(name: str, registered: dict[str, Any]) -> str:
    choices = dict.fromkeys([*registered, *installed_names()])
    return f"{suggest(name, choices)} For a method of your own, name its file with --plugin."


@dataclass(frozen=True)
class StoredMethod:
    """What a stored result's names say about its method, which need not be registered now."""

    name: str
    variant: str = ""

    @property
    def is_built_in(self) -> bool:
        return all(name in _BUILT_IN for name in self._step_names)

    @property
    def family(self) -> str:
        """The learner's family, if it has only the default view."""
        return "" if ":" in self.name else self._learner.family

    @property
    def is_baseline(self) -> bool:
        return self._learner.is_baseline

    @property
    def learner_reads_text(self) -> bool:
        return self._learner.reads_text

    @property
    def score_column(self) -> str | None:
        return self.name.partition(":")[2] if self._learner.takes_column else None

    @property
    def uses_graph(self) -> bool:
        steps = [_BUILT_IN.get(name, Step) for name in self._step_names]
        return any(step.uses_graph for step in steps) and "edges=none" not in self.variant.split()

    @property
    def _learner(self) -> type[Learner]:
        return LEARNERS.get(self.name.partition(":")[0], EstimatorLearner)

    @property
    def _step_names(self) -> list[str]:
        names = re.split("[:+]", self.name)
        return names[:1] if self._learner.takes_column else names
