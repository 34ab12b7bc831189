"""Masking of personal data in text and columns, and detection of personal columns."""

import time

import numpy as np
import pandas as pd
import pytest
from support import scores

import harness
from harness import InputError
from harness.data.table import load_table
from harness.data.task import Task
from harness.prompts.masking import Mask, mask_text
from harness.prompts.personal import personal_columns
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
        ("12:30 202-555-0143 12:45", "12:30 [phone] 12:45"),
        ("0044 20 7946 0958", "[phone]"),
        ("+1.202.555.0143", "[phone]"),
        ("4111 0011 1111 1111 111", "[card]"),
        ("4111.1111.1111.1111", "[card]"),
        ("192.0.2.1", "[ip]"),
        ("from 198.51.100.23:8080.", "from [ip]:8080."),
        ("192.168.100.200 192.168.001.002", "[ip] [ip]"),
        ("http://10.0.0.1/a, 10.0.0.0/8", "http://[ip]/a, [ip]/8"),
        ("::1", "[ip]"),
        ("ip:2001:db8::1, fe80::", "ip:[ip], [ip]"),
        ("[2001:0db8:0000:0000:0000:ff00:0042:8329]:443", "[[ip]]:443"),
        ("::ffff:192.0.2.1", "[ip]"),
        ("00-00-5E-00-53-01 00:00:5e:00:53:af", "[mac] [mac]"),
        ("DE89 3704 0044 0532 0130 00 RENT", "[account] RENT"),
        ("NL91ABNA0417164300", "[account]"),
        ("GB29 NWBK 6016 1331 9268 19", "[account]"),
        ("DE00 3704 0044 0532 0130 00", "DE[card]"),
        ("ssn 900-12-3456", "ssn [id]"),
        ("550e8400-e29b-41d4-a716-446655440000", "[id]"),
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
        "2024-12-31T23:16:32.812632123",
        "Chrome/120.0.6099.109 and v1.2.3.4",
        "123.456.789,00",
        "std::vector, add::face :: 12:30:45",
    ],
)
def test_other_text_is_left(text):
    assert mask_text(text) == text


def test_masking_takes_linear_time():
    start = time.process_time()
    repeated = [piece * 150_000 for piece in ("aa", "1 ", "a@", "a:", "1.")]
    for text in (*repeated, "a@" + "b" * 300_000):
        mask_text(text)
    assert time.process_time() - start < 20  # a quadratic pattern takes many minutes


def test_a_mask_has_a_new_identity_only_where_a_known_format_changes_the_text():
    def identity(*texts):
        return Mask.of(pd.DataFrame({"memo": pd.Categorical(texts), "who": 1.0}), ["who"]).identity

    assert identity("ring 202-555-0143 at 12:30", "x@example.com") == ["memo", "who"]
    assert identity("rent") == ["who"]
    for text in ("192.168.100.200", "192.0.2.1", "Chrome/120.0.6099.109"):
        assert identity(text) not in (["memo", "who"], ["who"])


def looks_personal(**columns):
    frame = pd.DataFrame({key: np.resize(values, 200) for key, values in columns.items()})
    table = load_table(Task(name="rows", label="fraud"), frame.assign(fraud=np.arange(200) % 2))
    assert set(columns) <= set(table.features)
    kinds = personal_columns(table.features, table.task)
    assert all(
        key in kinds for key in table.features if set(table.task.generated_from(key)) & set(kinds)
    )
    return {key: kind for key, kind in kinds.items() if key in columns}


WORDS = ["Zyx Alpha", "Zyx Beta", "Zyx Gamma"]
CODES = [48213077, 91320456, 55502318]
DAYS = ["2001-03-04", "2002-05-06"]
COMMON_NAMES = ["Mary Alpha", "Beta, Juan", "KLAUS GAMMA", "Zyx Delta"]
SEVENTY_YEARS = pd.date_range("1935", "2005", periods=50).strftime("%Y-%m-%d")


@pytest.mark.parametrize(
    ("kind", "values", "keys"),
    [
        ("names", WORDS, "name customerName FIRST_NAME last Nachname prénom apellidos payee"),
        ("names", WORDS, "guarantor_name bank_account_name nome_cliente 姓名 фамилия 이름"),
        ("addresses", WORDS, "street billing_addr Straße dirección adresse 住所 адрес"),
        ("birth dates", DAYS, "dob DateOfBirth Geburtsdatum fecha_de_nacimiento 出生日期"),
        ("birth dates", [1980, 1990], "birth_year yob"),
        ("identity numbers", CODES, "ssn tax_id passportNo cpf Kontonummer account_number 身份证"),
        ("identity numbers", CODES, "state_license_number numero_de_cuenta customer_no"),
        ("names", COMMON_NAMES, "c1"),
        ("addresses", ["12 Alpha Street", "9 Beta Rd"], "c1"),
        ("addresses", ["Alphastraße 4", "3 rue de Beta", "Calle Gamma 7"], "c1"),
        ("addresses", [f"{100 + n} Alpha Burg" for n in range(40)], "c1"),
        ("birth dates", SEVENTY_YEARS, "c1"),
        ("identity numbers", [900161105, 900273318, 900384421], "c1"),
        ("identity numbers", ["X1234567", "Y7654321"], "c1"),
        ("identity numbers", ["411111******1111", "550000******5559"], "c1"),
        (None, WORDS, "product_name merchant_category merchantName Produktname city_name"),
        (None, WORDS, "customer_segment account_type addr_state lead_response long_description"),
        (None, ["yes", "no"], "name_known has_passport same_address"),
        (None, CODES, "account_balance city_pop income"),
        (None, [0.2512, -0.9731], "hour_sin address_similarity merch_lat"),
        (None, DAYS, "signup_date"),
        (None, [1_700_000_011, 1_700_086_437], "at"),
        (None, [43102, 10001], "zip"),
        (None, ["12 Month Plan", "24 Month Plan"], "offer"),
    ],
)
def test_columns_are_judged_by_their_names_and_values(kind, values, keys):
    kinds = looks_personal(**dict.fromkeys(keys.split(), values))
    assert kinds == (dict.fromkeys(keys.split(), kind) if kind else {})


def test_a_postcode_is_personal_beside_a_street():
    assert set(looks_personal(street=WORDS, zip=[43102, 10001], city=WORDS)) == {"street", "zip"}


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
    seen = set()
    example = Template.example

    def recording_example(template, variables, row):
        seen.update(
            str(cell._stored) for cell in row if cell.column.key not in ("amount", "millis")
        )
        return example(template, variables, row)

    monkeypatch.setattr(Template, "example", recording_example)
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
    (record,) = harness.show_prompts("list", personal, **options)
    assert "Holder Beta, [card], 1700000007919" in record["prompt"].replace('"', "")
    with pytest.raises(InputError, match="Did you mean 'holder'"):
        harness.show_prompts("list", personal, personal="holdr", **options)
