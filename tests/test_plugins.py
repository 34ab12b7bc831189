"""Users' own methods: classifiers, learners and views, from files, packages and values."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from support import cli, scores

import harness
from benchmarks.cases import load_dataset
from harness import InputError
from harness.process import IsolatedProcess

THREE_LINES = """import harness
from sklearn.ensemble import ExtraTreesClassifier
harness.register("extra", ExtraTreesClassifier(n_estimators=20))
"""
OWN_CLASS = """import harness, numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from helper import squash

class MeanGap(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.weights_ = X[y == 1].mean(0) - X[y == 0].mean(0)
        return self

    def decision_function(self, X):
        return squash(X @ self.weights_) * 1

harness.register("gap", MeanGap())
"""
OPTIONS = {"label": "fraud", "folds": 1, "shots": "all"}


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(1500, 4)).round(3)).add_prefix("x")
    rows["fraud"] = (rows["x0"] + rows["x1"] + random.normal(size=1500) > 1.2).astype(int)
    rows.to_csv("rows.csv", index=False)
    return rows


@pytest.fixture
def own_class():
    Path("own").mkdir()
    Path("own/helper.py").write_text("def squash(x):\n    return x / 2\n")
    Path("own/gap.py").write_text(OWN_CLASS)
    yield Path("own/gap.py")
    sys.modules.pop("helper", None)


def rows_left(**options):
    return harness.run("rows.csv", dry_run=True, seeds=1, **OPTIONS | options)["rows"].sum()


def holds(model):
    return json.loads(Path(model, "model.json").read_text())["steps"][0]["holds"]


def test_a_three_line_file_runs_is_saved_and_predicts_in_a_new_process(rows):
    Path("mine.py").write_text(THREE_LINES)
    common = ["rows.csv", "--label", "fraud", "-m", "extra", "--plugin", "mine.py"]
    assert "extra" in cli("run", *common, "-k", "all", "--seeds", 1).stdout
    cli("fit", *common, "--out", "model")
    Path("mine.py").unlink()  # A model of scikit-learn's own classes needs no plugin.
    Path("out.csv").write_text(cli("predict", "model", "rows.csv").stdout)
    assert roc_auc_score(rows["fraud"], pd.read_csv("out.csv")["probability"]) > 0.9
    assert "extra" in cli("table", "runs/rows").stdout
    report = cli("report", "runs/rows")
    assert "missed fraud" in Path(report.stdout.strip()).read_text() and not report.stderr


def test_its_scores_are_those_of_the_classifier_by_itself(rows):
    found = scores(rows, method={"extra": ExtraTreesClassifier(30)}, seeds=2, **OPTIONS)
    train = rows.iloc[load_dataset(rows, **OPTIONS).split.train.rows()]
    for seed, part in found.groupby("seed"):
        alone = ExtraTreesClassifier(30, random_state=seed)
        alone.fit(train.drop(columns="fraud"), train["fraud"])
        expected = alone.predict_proba(rows.drop(columns="fraud").iloc[part["row"]])[:, 1]
        np.testing.assert_allclose(1 / (1 + np.exp(-part["score"])), expected, atol=2e-4)


def _lightgbm():
    from lightgbm import LGBMClassifier

    return LGBMClassifier(n_estimators=20, verbose=-1)


def _by_column_names():
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["kind"]), (StandardScaler(), ["x0", "x1"])
    )
    return make_pipeline(columns, LogisticRegression())


class Unsavable(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        import torch

        self.weights_ = torch.tensor(X[y == 1].mean(0))
        return self

    def decision_function(self, X):
        return X @ self.weights_.numpy()


@pytest.mark.parametrize(
    ("make", "stored_as"),
    [
        (RidgeClassifier, "scikit-learn"),
        (lambda: KNeighborsClassifier(25, algorithm="kd_tree"), "scikit-learn"),
        (lambda: HistGradientBoostingClassifier(max_iter=20), "scikit-learn"),
        (lambda: CalibratedClassifierCV(RidgeClassifier()), "scikit-learn"),
        (_by_column_names, "scikit-learn"),
        (_lightgbm, "state"),
        (lambda: make_pipeline(FunctionTransformer(lambda x: 2 * x), RidgeClassifier()), "state"),
        (Unsavable, "training rows"),
    ],
)
def test_any_classifier_fits_a_table_with_gaps_and_text_and_loads_again(make, stored_as, rows):
    rows = rows.assign(x2=rows["x2"].mask(rows.index % 7 == 0), kind=list("abc") * 500)
    model = harness.fit(rows, label="fraud", method={"mine": make()}, out="model")
    predictions = harness.predict("model", rows[::-1])
    assert holds("model") == stored_as
    assert roc_auc_score(rows["fraud"][::-1], predictions["probability"]) > 0.85
    np.testing.assert_allclose(predictions["score"][::-1], model.predict(rows)["score"], atol=1e-5)
    assert not list(Path("model").rglob("*.pkl"))


def test_set_tries_its_parameters_and_it_takes_views(rows):
    harness.register("extra", ExtraTreesClassifier)
    settings = {"extra.max_depth": ["1", "None"], "extra.n_estimators": "10", "chi2.count": 2}
    table = harness.run(rows, method="extra:chi2", set=settings, metric="roc_auc", **OPTIONS)
    assert table["variant"].str.extract(r"max_depth=(\w+)")[0].tolist() == ["1", "None"]
    assert table["value"].nunique() == 2
    with pytest.raises(InputError, match=r"no parameter 'max_dept'\. Did you mean 'max_depth'"):
        harness.run(rows, method="extra", set={"extra.max_dept": 1}, **OPTIONS)


def test_editing_its_source_rescores_it_and_nothing_else(rows, own_class):
    options = {"method": ["gap", "logistic"], "plugin": own_class}
    first = scores("rows.csv", **OPTIONS | options)
    test_rows = len(first) // 2
    assert rows_left(**options) == 0
    Path("own").rename("moved")
    sys.modules.pop("helper")
    options["plugin"] = own_class = Path("moved/gap.py")
    assert rows_left(**options) == 0

    own_class.write_text(OWN_CLASS.replace("* 1", "* 3"))
    assert rows_left(**options) == test_rows
    second = scores("rows.csv", **OPTIONS | options)
    gap = [part.query("method == 'gap'")["score"].to_numpy() for part in (first, second)]
    np.testing.assert_allclose(3 * gap[0], gap[1], rtol=1e-5)
    Path("moved/helper.py").write_text("def squash(x):\n    return x / 40\n")
    assert rows_left(**options) == test_rows


def test_parameters_and_code_without_a_file_are_part_of_the_key(rows):
    def notebook_cell(factor):
        source = OWN_CLASS.replace("from helper import squash", f"squash = lambda x: x * {factor}")
        exec(source, {"__name__": "__main__"})

    notebook_cell(1)
    scores("rows.csv", method=["gap", {"ridge": RidgeClassifier()}], **OPTIONS)
    notebook_cell(1)
    assert rows_left(method=["gap", {"ridge": RidgeClassifier()}]) == 0
    notebook_cell(2)
    assert rows_left(method="gap") > 0
    assert rows_left(method={"ridge": RidgeClassifier(alpha=2)}) > 0


@pytest.mark.parametrize("isolated", [False, True])
def test_workers_get_its_code_and_the_macos_process_does_too(
    isolated, rows, own_class, monkeypatch
):
    options = OPTIONS | {"method": "gap", "plugin": own_class, "seeds": 2}
    here = scores(rows, out="here", jobs=1, **options)
    monkeypatch.setattr(IsolatedProcess, "needed", isolated)
    sys.path.remove(str(own_class.parent.resolve()))  # Only the job can bring helper.py along.
    del options["plugin"]
    pd.testing.assert_frame_equal(scores(rows, out="there", jobs=2 - isolated, **options), here)
    harness.fit(rows, label="fraud", method="gap", out="model")
    assert holds("model") == "state" and harness.predict("model", rows)["score"].nunique() > 1000


def test_a_model_with_own_code_loads_only_once_that_code_is_named(rows, own_class):
    Path("ran").unlink(missing_ok=True)
    own_class.write_text(OWN_CLASS + "open('ran', 'w').close()\n")
    harness.fit(rows, label="fraud", method="gap", plugin=own_class, out="model")
    expected = harness.predict("model", rows)["score"]
    Path("ran").unlink()
    assert "--plugin FILE.py" in cli("predict", "model", "rows.csv", status=2).stderr
    assert not Path("ran").exists()

    renamed = own_class.rename("own/renamed.py")
    done = cli("predict", "model", "rows.csv", "--plugin", renamed)
    Path("out.csv").write_text(done.stdout)
    np.testing.assert_allclose(pd.read_csv("out.csv")["score"], expected, rtol=1e-5)
    assert not done.stderr
    renamed.write_text(OWN_CLASS.replace("* 1", "* 3"))
    assert "have changed" in cli("predict", "model", "rows.csv", "--plugin", renamed).stderr


def test_a_report_does_not_run_the_plugin_that_a_folder_names(rows, own_class):
    own_class.write_text(OWN_CLASS + "open('ran', 'w').close()\n")
    Path("own/run.yaml").write_text(
        "task: ../rows.csv\nlabel: fraud\nplugin: gap.py\nmethod: gap\nshots: 8\nout: ../run"
    )
    assert not harness.run("own/run.yaml").attrs["failed"]
    Path("ran").unlink()
    assert "missed fraud" in harness.write_report("run").read_text() and not Path("ran").exists()


@pytest.mark.parametrize(
    ("module", "name"),
    [("marker", "Marker"), ("subprocess", "Popen"), ("sklearn.ensemble._forest", "Parallel")],
)
def test_a_model_file_cannot_choose_what_is_imported(module, name, rows):
    Path("marker.py").write_text("open('ran', 'w').close()\nclass Marker: pass")
    sys.path.insert(0, str(Path.cwd()))
    harness.fit(rows, label="fraud", method={"ridge": RidgeClassifier()}, out="model")
    (path,) = Path("model").rglob("*.skops")
    with ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    schema = json.loads(members["schema.json"]) | {"__module__": module, "__class__": name}
    with ZipFile(path, "w") as archive:
        for member, content in (members | {"schema.json": json.dumps(schema)}).items():
            archive.writestr(member, content)
    manifest = json.loads(Path("model/model.json").read_text())
    manifest["files"][f"step-0/{path.name}"] = hashlib.sha256(path.read_bytes()).hexdigest()
    Path("model/model.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="no part of the registered method"):
        harness.predict("model", rows)
    assert not Path("ran").exists()


def test_a_learner_class_and_a_view_class_need_no_saving_code(rows):
    @harness.register("squares")
    class Squares(harness.View):
        uses_labels = False

        def fit(self, rows, labels, context):
            self.means = context.unlabelled.mean().to_dict()
            return self.apply(rows, context)

        def apply(self, rows, context):
            return ((rows - self.means) ** 2).add_suffix(" squared").astype("float32")

    class Projection(harness.Learner):
        def fit(self, rows, labels, context):
            self.by_class = {label: rows[labels == label].mean().to_numpy() for label in (0, 1)}

        def score(self, rows):
            return rows.to_numpy() @ (self.by_class[1] - self.by_class[0])

    rows = rows.assign(fraud=(rows["x0"].abs() > 1.3).astype(int))
    method = {"projection:squares": Projection}
    assert harness.run(rows, method=method, metric="roc_auc", **OPTIONS)["value"][0] > 0.95
    harness.fit(rows, label="fraud", method=method, out="model")
    assert holds("model") == "state"
    assert roc_auc_score(rows["fraud"], harness.predict("model", rows)["score"]) > 0.95
    played = harness.stream(
        rows.assign(at=rows.index * 0.5),
        label="fraud",
        time="at",
        method=method,
        periods=2,
        seeds=1,
    )
    assert played.summary["mode"].tolist() == ["frozen", "refit"]


def test_an_installed_package_offers_a_method_and_is_imported_only_for_it(rows):
    Path("site/offer-1.dist-info").mkdir(parents=True)
    Path("site/offer-1.dist-info/METADATA").write_text("Name: offer\nVersion: 1\n")
    Path("site/offer-1.dist-info/entry_points.txt").write_text(
        "[tabular_harness.methods]\nridge = offer:ridge\nbroken = nowhere:thing\n"
    )
    Path("site/offer.py").write_text("from sklearn.linear_model import RidgeClassifier as ridge")
    code = """import harness, sys
options = dict(label="fraud", shots=8, seeds=1, metric="roc_auc")
harness.run("rows.csv", method="logistic", **options)
assert "offer" not in sys.modules
print(harness.run("rows.csv", method="ridge", **options)["status"][0])
try: harness.run("rows.csv", method="broken", **options)
except harness.InputError as error: print(error)"""
    printed = subprocess.check_output(
        [sys.executable, "-c", "import sys; sys.path.append('site')\n" + code], text=True
    )
    assert printed.startswith("ok\nThe method 'broken' cannot be loaded")


class Incomplete(harness.Learner):
    def fit(self, rows, labels, context):
        self.mean = labels.mean()


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("lightgbm", RidgeClassifier(), "is built in"),
        ("a.b", RidgeClassifier(), "cannot name a method"),
        ("mine", LinearRegression(), "not a classifier"),
        ("mine", StandardScaler(), "not a classifier"),
        ("mine", "ridge", "not a classifier"),
        ("mine", Incomplete, "must define score"),
    ],
)
def test_what_cannot_be_a_method_is_refused(name, method, message):
    with pytest.raises(InputError, match=message):
        harness.register(name, method)


def test_a_fault_in_own_code_names_its_line_and_stops_no_other_method(rows, own_class):
    with pytest.raises(InputError, match=r"Cannot read the plugin nowhere\.py"):
        harness.run(rows, plugin="nowhere.py", **OPTIONS)
    Path("typo.py").write_text("import harness\nharness.regster()")
    with pytest.raises(InputError, match=r"typo\.py, line 2: AttributeError"):
        harness.run(rows, plugin="typo.py", **OPTIONS)
    own_class.write_text(OWN_CLASS.replace("y == 1", "y == one"))
    table = harness.run(
        rows, method=["gap", "logistic"], plugin=own_class, metric="roc_auc", **OPTIONS
    )
    assert table["status"].tolist() == ["failed", "ok"] and "(gap.py, line 7)" in table["note"][0]
