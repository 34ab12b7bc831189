import time

import numpy as np
import pandas as pd
import pytest
from support import scores

import harness
from harness import InputError
from harness.prompts.masking import Mask, mask_text
from harness.prompts.template import Template

CARDS = [4111111111111111, 5500005555555559, 378282246310005]


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("card 4111111111111111.", "card [card]."),
        ("4111 1111 1111 1111", "[card]"),
        ("no4111-1111-1111-1112x", "no[card]x"),
        ("3782 822463 10005 on 2024-12-31", "[card] on 2024-12-31"),
        ("4111\xa01111\xa01111\xa01111", "[card]"),
        ("４１１１１１１１１１１１１１１１", "[card]"),  # noqa: RUF001
        ("to a.b+c@mail.example.org, now", "to [email], now"),
        ("<zoë@example.com>", "<[email]>"),
        ("call +44 20 7946 0958!", "call [phone]!"),
        ("(202) 555-0143 or 202.555.0143", "[phone] or [phone]"),
        ("tel:2025550143", "tel:[phone]"),
        ("01.99.00.12.34", "[phone]"),
        ("555-0143", "[phone]"),
        ("31.12.2024 202-555-0143", "31.12.2024 [phone]"),
    ],
)
def test_personal_text_is_masked(text, masked):
    assert mask_text(text) == masked
    rows = pd.DataFrame({"memo": pd.Categorical([text, None, "rent"])})
    assert Mask.of(rows, []).apply(rows)["memo"].tolist() == [masked, np.nan, "rent"]


@pytest.mark.parametrize(
    "text",
    [
        "2024-12-31 23:59:00",
        "paid 100 2024-12-31",
        "1,234,567.89 and 12345678.90",
        "$123456789",
        "C1231006815",
        "chrome 65.0, 1920x1080",
        "gmail.com @home",
    ],
)
def test_other_text_is_left(text):
    assert mask_text(text) == text


def test_masking_takes_linear_time():
    began = time.process_time()
    for text in ("a" * 300_000, "1 " * 150_000, "a@" * 150_000, "a@" + "b" * 300_000):
        mask_text(text)
    assert time.process_time() - began < 20  # a quadratic pattern takes many minutes


@pytest.fixture
def personal(frame):
    return frame[["isFraud", "amount"]].assign(
        holder=np.resize(["Holder Alpha", "Holder Beta"], 2000),
        card=np.resize(CARDS, 2000),
        millis=1_700_000_000_000 + 7919 * np.arange(2000),
        memo=np.resize(["ask x@example.com", "ring 202-555-0143", "rent"], 2000),
    )


def test_no_template_of_any_method_gets_personal_data(
    personal, tiny, tiny_bert, monkeypatch, capsys
):
    seen, example = set(), Template.example

    def watched(template, variables, row):
        seen.update(
            str(cell._stored) for cell in row if cell.column.key not in ("amount", "millis")
        )
        return example(template, variables, row)

    monkeypatch.setattr(Template, "example", watched)
    views = "raw+llm-logits+llm-embedding+encoder-logits+encoder-embedding"
    options = {"label": "isFraud", "personal": "holder", "encoder": tiny_bert, "template": "json"}
    options |= {"shots": "all", "train_rows": 40, "set": {"encoder.epochs": 2}}
    methods = ["llm", "llm-lora", "encoder", f"lightgbm:{views}"]
    scores(personal[:200], method=methods, model=tiny, test_rows=8, **options)
    harness.explain(personal[:200], **options)
    assert seen == {"[personal]", "[card]", "ask [email]", "ring [phone]", "rent"}
    assert "personal data in card, holder, memo" in capsys.readouterr().err


def test_shown_prompts_are_masked_and_other_numbers_stay(personal, tiny):
    options = {"label": "isFraud", "model": tiny, "rows": [1], "select": "nearest"}
    (shown,) = harness.show_prompts("list", personal, **options)
    assert "Holder Beta, [card], 1700000007919" in shown["prompt"].replace('"', "")
    with pytest.raises(InputError, match="Did you mean 'holder'"):
        harness.show_prompts("list", personal, personal="holdr", **options)
