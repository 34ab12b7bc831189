"""Built-in templates, filters, tokenization, and the choice of columns and shots."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import GPT2, SMALL, TEMPLATES, scores
from transformers import AutoTokenizer

import harness
from benchmarks.cases import load_dataset
from harness import InputError
from harness.data.task import load_task
from harness.prompts.cells import describe_columns, significant
from harness.prompts.prompter import PromptFormat
from harness.prompts.selection import balanced_windows, informative_columns
from harness.prompts.template import Template

AWKWARD = 'a | b\nc, "d" & 5% <|im_end|>\\ {{ 7*7 }} \ue000\u2028'


@pytest.fixture
def table():
    """Its dates have one hour and span over 20 years, so no feature is derived from them."""
    rows = np.arange(100)
    return pd.DataFrame(
        {
            "memo": [AWKWARD, None, *["rent"] * 98],
            "amount": [1234.567, np.nan, *(rows[2:] + 0.5)],
            "when": pd.Timestamp("2024-03-05 14:30") + pd.to_timedelta(rows * 78, "D"),
            "fraud": rows % 2,
        }
    )


def show(template, table, row=0, **options):
    options = {"model": SMALL, "shots": 0, "label": "fraud"} | options
    return harness.show_prompts(template, table, rows=[row], **options)[0]


def render(source, table, row=0):
    Path("custom.jinja").write_text(source)
    return show("custom.jinja", table, row)["prompt"]


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        ("list", "\n[memo, amount, when]\n[missing, missing, 2024-05-22 14:30:00] Answer: "),
        ("values", "legitimate.\n\n[missing, missing, 2024-05-22 14:30:00] Answer: "),
        ("text", "is missing. The amount is missing. The when is 2024-05-22 14:30:00. Answer: "),
        ("markdown", "| --- | --- | --- | --- |\n| missing | missing | 2024-05-22 14:30:00 | "),
        ("latex", "\\hline\nmissing & missing & 2024-05-22 14:30:00 & "),
        ("json", '{"memo": null, "amount": null, "when": "2024-05-22 14:30:00", "fraud": "'),
    ],
)
def test_built_in_templates_and_missing_values(template, ending, table):
    assert show(template, table, row=1)["prompt"].endswith(ending)


@pytest.mark.parametrize("style", ["plain", "chat", "turns"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_a_cell_stays_text(template, style, table):
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    awkward, benign = (
        show(template, table, row, shots=2, set={"llm.style": style}) for row in (0, 2)
    )
    controls = [
        [t for t in r["token_ids"] if t in tokenizer.all_special_ids] for r in (awkward, benign)
    ]
    assert controls[0] == controls[1]
    assert len(awkward["prompt"].splitlines()) == len(benign["prompt"].splitlines())
    assert tokenizer.decode(awkward["token_ids"]) == awkward["prompt"]
    assert "7*7" in awkward["prompt"]


def test_each_format_keeps_its_own_structure(table):
    last = {name: show(name, table)["prompt"].splitlines()[-1] for name in TEMPLATES}
    assert json.loads(last["json"] + '0"}')["memo"] == AWKWARD.strip()
    assert len(re.findall(r"(?<!\\)\|", last["markdown"])) == 4
    assert len(re.findall(r"(?<!\\)&", last["latex"])) == 3
    assert last["list"].startswith('["a | b')


@pytest.mark.parametrize("model", [SMALL, GPT2])
@pytest.mark.parametrize("labels", ["0,1", "No,Yes", "not fraud,fraud"])
def test_ids_are_those_of_the_whole_text_and_label(model, labels, frame):
    tokenizer = AutoTokenizer.from_pretrained(model)
    Path("merging.jinja").write_text("{{ row.type }}{{ row.amount }}{{ answer }}\n")
    for template in [*TEMPLATES, "merging.jinja"]:
        options = {"data": frame, "model": model, "set": {"llm.labels": labels}}
        for record in harness.show_prompts(template, "simulated", rows=range(20), **options):
            assert tokenizer.decode(record["token_ids"]) == record["prompt"]
            for word, label in zip(labels.split(","), record["label_ids"], strict=True):
                ids = record["token_ids"] + label
                text = tokenizer.decode(ids)
                assert text.endswith(word) and not text.endswith("  " + word)
                assert tokenizer.encode(text) == ids


def test_a_label_that_is_a_prefix_of_the_other_is_refused(table):
    with pytest.raises(harness.HarnessError, match="cannot be told apart"):
        show("list", table, set={"llm.labels": "fraud not,fraud"})


def test_filters(table):
    source = (
        "{{ row.amount | money('$') }};{{ row.amount | digits(2) }};{{ row.amount | level }};"
        "{{ row.when | time('%a %H:%M') }};{{ row.amount.value }};{{ answer }}"
    )
    assert render(source, table) == "$1,234.57;1200;very high;Tue 14:30;1234.567;"
    assert render(source, table, 1) == "missing;missing;missing;Wed 14:30;missing;"
    assert (
        render("{{ row.amount | level }} {{ 26 | time }};{{ answer }}", table, 50)
        == "typical 02:00;"
    )


@pytest.mark.parametrize(
    ("number", "text"),
    [(0, "0"), (-0.0123456, "-0.0123"), (999.96, "1000"), (123456, "123000"), (1e-30, "1e-30")],
)
def test_significant_digits(number, text):
    assert significant(number, 3) == text


def test_macros_and_variables_outside_the_blocks(table):
    source = (
        "{% set unit = 'EUR' %}{% macro pay(c) %}{{ c }} {{ unit }}{% endmacro %}\n"
        "{% block example %}{{ pay(row.amount) }}:{{ answer }}{% endblock %}"
    )
    assert render(source, table) == "1235 EUR:"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("one\n{% if %}", "line 2"),
        ("one\n\n{{ row.amonut }}{{ answer }}", "line 3.*Did you mean 'amount'"),
        ("{{ row.amonut | money }}{{ answer }}", "Did you mean 'amount'"),
        ("{{ row.fraud }}{{ answer }}", "no feature 'fraud'"),
        ("{{ label }}{{ answer }}", "'label' is undefined"),
        ("{{ row.amount }}", "must write .* once"),
        ("{{ row._cells }}{{ answer }}", "unsafe"),
        ("{{ row.__class__.__mro__ }}{{ answer }}", "unsafe"),
        ("{{ row.when.value.to_numpy().tofile('out') }}{{ answer }}", "to_numpy"),
        ("{% include 'custom.jinja' %}{{ answer }}", "no loader"),
        ("Lost {% block example %}{{ answer }}{% endblock %}", "outside the blocks"),
        ("{% block example %}{{ answer }}{% endblock %}{% block intor %}{% endblock %}", "intor"),
        ("{% for _ in range(99999) %}{{ 'x' * 99 }}{% endfor %}{{ answer }}", "characters"),
    ],
)
def test_template_errors_name_the_file_and_the_cause(source, message, table):
    with pytest.raises(InputError, match=f"custom.jinja.*{message}"):
        render(source, table)


def test_order_and_digits(table):
    prompt = show(
        "values", table[["amount", "when", "fraud"]], set={"llm.order": "reversed", "llm.digits": 2}
    )
    assert prompt["prompt"].endswith("[2024-03-05 14:30:00, 1200] Answer: ")


def test_informative_columns_of_both_kinds():
    random = np.random.default_rng(0)
    labels = np.arange(64, dtype=np.int8) % 2
    rows = pd.DataFrame(random.normal(size=(64, 20))).add_prefix("noise")
    rows["number"] = 2 * labels + random.normal(size=64)
    rows["many"] = pd.Categorical(random.integers(50, size=64))
    rows["kind"] = pd.Categorical(2 * labels + random.integers(2, size=64))
    rows["constant"] = 1.0
    assert informative_columns(rows, labels, 2) == ["number", "kind"]
    assert informative_columns(rows[:0], labels[:0], 2) == ["noise0", "noise1"]


def test_columns_are_chosen_on_the_shots_alone(table):
    """One column predicts the label everywhere but in the shots, the other only in the shots."""
    shots = show("list", table, shots=8, time="when")["shot_rows"]
    is_shot = table.index.isin(shots)
    label = table["fraud"]
    table = table[["when", "fraud"]].assign(overall=label * ~is_shot, seen=label * is_shot)
    assert "\n[seen]\n" in show("list", table, shots=8, time="when", columns=1)["prompt"]
    assert "\n[overall]\n" in show("list", table, shots="all", time="when", columns=1)["prompt"]


def test_windows_are_balanced_and_hold_each_shot_once():
    labels = np.random.default_rng(0).permutation(np.arange(22) % 2)
    windows = balanced_windows(labels, 3)
    assert sorted(np.concatenate(windows)) == list(range(22))
    assert [labels[window].mean() for window in windows] == [0.5] * 3


def test_nearest_shots_are_the_closest_training_rows_of_each_class(table, tiny):
    table = table[["amount", "fraud"]].assign(amount=np.arange(100) + 0.5)
    split = load_dataset(table, label="fraud").split
    row = int(split.test.fraud[0])
    shots = show("list", table, row, shots=4, select="nearest")["shot_rows"]
    for rows in (split.train.legitimate, split.train.fraud):
        below, above = rows[rows < row].max(initial=-1), rows[rows > row].min(initial=999)
        class_shots = set(shots) & set(rows)
        assert len(class_shots) == 2
        assert class_shots & {below, above}
    options = {"method": "llm", "template": "list", "model": tiny, "test_rows": 6}
    results = scores(table, label="fraud", shots=4, select="nearest", **options)
    assert set(results["shots"]) == {"all"}
    assert set(results["variant"]) == {"examples=4 select=nearest"}


def test_the_narrative_writes_the_tasks_sentences_and_then_the_other_columns(frame, tiny):
    columns = ["type", "amount", "oldbalanceOrg", "newbalanceOrig", "oldbalanceDest"]
    frame.loc[0, [*columns, "newbalanceDest", "nameDest"]] = ["DEBIT", 5.5, 9, 3.5, 0, None, "M1"]

    def last_line(**options):
        options |= {"data": frame, "model": tiny, "shots": 0, "rows": [0]}
        record = harness.show_prompts("narrative", "simulated", **options)[0]
        return record["prompt"].split("\n")[-1]

    start = "DEBIT of 5.50, customer to merchant. Sender had 9, now 3.50."
    assert last_line() == f"{start} Recipient had 0, now missing. Fraud: "
    assert last_line(drop="newbalanceDest") == f"{start} old balance at destination: 0. Fraud: "


def test_the_narrative_names_the_most_extreme_anonymous_columns(tiny):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(500, 6)) * [1, 1, 1, 1, 1, 100]).add_prefix("V")
    rows.iloc[0] = [0.1, -9.04, 3, np.nan, 5, 150]
    rows = rows.assign(fraud=np.arange(500) % 2, shop="web")
    (record,) = harness.show_prompts(
        "narrative", rows, label="fraud", model=tiny, shots=0, rows=[0]
    )
    ending = "A transaction. shop: web. Low V1 -9. High V4 5. High V2 3. High V5 150. Fraud: "
    assert record["prompt"].endswith(ending)


def test_a_task_may_have_sentences_on_columns_that_it_lacks(frame, tiny):
    Path("custom.yaml").write_text(
        "label: isFraud\nother_columns: drop\ncolumns: {amount: {format: money}}\n"
        "narrative: ['{amount} is paid.', '{newbalanceDest} is left.']\n"
    )
    options = {"data": frame, "model": tiny, "shots": 4, "test_rows": 4}
    scores("custom.yaml", method="llm", template=["list", "narrative"], **options)
    notes = harness.load("runs/custom", metric="roc_auc")["note"]
    assert notes.str.contains("sentences on 'newbalanceDest'").tolist() == [False, True]


@pytest.mark.parametrize("seed", range(10))
def test_no_text_in_a_cell_changes_the_shape_of_a_prompt(seed):
    random = np.random.default_rng(seed)
    pieces = [
        *'\n\r\t|,"\\[]{}%$&#_<>\u2028\ue000\ue001\x00',
        "{{ answer }}",
        "é",
        "字",
        "x",
        ": 1",
    ]
    memos = ["x".join(random.choice(pieces, random.integers(2, 9))).join("xx") for _ in range(30)]
    rows = pd.DataFrame({"memo": pd.Categorical(["plain", *memos]), "n": random.normal(size=31)})
    task = load_task("simulated", {"narrative": []})
    for name in (*TEMPLATES, "narrative"):
        columns = describe_columns(task, list(rows), rows)
        texts = PromptFormat(Template.load(name), task, columns, ("0", "1"), None).examples(rows)
        assert len({(len(before.splitlines()), after) for before, after in texts}) == 1, name
        assert len({before for before, _ in texts}) == len(rows), name
        if name == "json":
            assert [json.loads(text + '0"}')["memo"] for text, _ in texts] == ["plain", *memos]
