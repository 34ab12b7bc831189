"""The functions that fit one method, save it, and score new rows with it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import pandas as pd

from harness.api.keywords import TaskLike, read_keywords, takes
from harness.config.commands import FitOptions, LoadAndPredictOptions, PredictOptions
from harness.config.experiment import parse_options
from harness.config.frames import as_frame
from harness.config.methods import PluginOptions
from harness.data.history import Floats
from harness.errors import InputError
from harness.methods.decisions import margins
from harness.methods.plugins.loading import load_plugins
from harness.running.unused import refuse_unused
from harness.serving.fitting import fit_model
from harness.serving.folder import SavedModel, check_target
from harness.serving.prediction import Predictor


class Model:
    """A fitted method with its preprocessing, calibration and decision threshold.

    `harness.fit` and `harness.load_model` return one. It stays loaded between calls, until `close`
    or the end of a `with` block. If it has account features, it remembers the rows that it scores.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self._predictor = Predictor(saved)

    def save(self, folder: str | Path) -> None:
        """Write the model, as it was fitted, to a folder. An earlier model there is replaced."""
        self._saved.write(Path(folder))

    @takes(PredictOptions)
    def predict(self, data: TaskLike, **options: Any) -> pd.DataFrame:
        """Score new rows.

        Parameters
        ----------
        data : str, Path or DataFrame
            The rows to score, which may be a Polars frame or an Arrow table. They need no label.

        Returns
        -------
        DataFrame
            `row`, `score`, `probability` and `decision` for each row, with the index of `data` if
            that is a pandas DataFrame.

        Examples
        --------
        >>> model.predict("next-week.csv", keep="payment_id", budget="1%")
        """
        return pd.concat(self.predict_in_parts(data, **options))

    def predict_in_parts(self, data: TaskLike, **options: Any) -> Iterator[pd.DataFrame]:
        """Like `predict`, but yield the result in parts, for a file that does not fit in memory."""
        source = Path(data) if isinstance(data, str | Path) else as_frame(data)
        if source is None:
            raise InputError(
                "Give a file's path, a pandas or Polars DataFrame, or an Arrow table, and not a"
                f" {type(data).__name__}."
            )
        return self._predictor.predictions(source, parse_options(PredictOptions, options))

    def margins(self, scores: Floats) -> Floats:
        """Return how far each score's calibrated log-odds are above the decision threshold."""
        manifest = self._saved.manifest
        return margins(scores, manifest.fit, manifest.base_rate, manifest.task.rewards)

    def close(self) -> None:
        """Free the memory and processes that scoring took. The model can still be used."""
        self._predictor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@takes(FitOptions)
def fit(task: TaskLike, **options: Any) -> Model:
    """Fit one method on all labelled rows, and calibrate its probabilities.

    `method` also takes your own scikit-learn classifier, as `{"name": classifier}`.

    Parameters
    ----------
    task : str, Path or DataFrame
        A task's name or file, an experiment file, or a data file or DataFrame with `label`.
        A Polars frame or an Arrow table serves as a DataFrame.

    Returns
    -------
    Model
        It has been saved if `out` was given.

    Examples
    --------
    >>> model = harness.fit("payments.csv", label="fraud", method="lightgbm", out="models/trees")
    >>> model.predict("next-week.csv")
    """
    experiment = read_keywords(FitOptions, task, options)
    if experiment.out:
        check_target(experiment.out)
    if len(experiment.method) != 1:
        raise InputError("A model is one method. Name it with -m, as in -m lightgbm.")
    refuse_unused(experiment)
    model = Model(fit_model(experiment))
    if experiment.out:
        model.save(experiment.out)
    return model


@takes(PluginOptions)
def load_model(folder: str | Path, **options: Any) -> Model:
    """Open a saved model. No code runs but that of the methods which you register or name.

    Parameters
    ----------
    folder : str or Path
        A folder that `harness.fit` or `Model.save` wrote.

    Returns
    -------
    Model

    Examples
    --------
    >>> harness.load_model("models/trees").predict("next-week.csv")
    """
    load_plugins(parse_options(PluginOptions, options).plugin)
    return Model(SavedModel.read(Path(folder)))


@takes(LoadAndPredictOptions)
def predict(model: Model | str | Path, data: TaskLike, **options: Any) -> pd.DataFrame:
    """Score new rows with a model or a model's folder.

    Parameters
    ----------
    model : Model, str or Path
        A folder is loaded for this call only. For many calls, use `harness.load_model`.
    data : str, Path or DataFrame
        The rows to score, which may be a Polars frame or an Arrow table. They need no label.

    Returns
    -------
    DataFrame
        `row`, `score`, `probability` and `decision` for each row.

    Examples
    --------
    >>> harness.predict("models/trees", "next-week.csv", keep="payment_id")
    """
    if isinstance(model, Model):
        return model.predict(data, **options)
    with load_model(model, plugin=options.pop("plugin", None)) as loaded:
        return loaded.predict(data, **{"remember": False} | options)
