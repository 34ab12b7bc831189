"""A cell in a template acts as its value, and an invalid use is an error that names the line."""

import re
from datetime import datetime
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
import pytest

from harness import InputError
from harness.data.task import load_task
from harness.prompts.cells import describe_columns
from harness.prompts.prompter import PromptFormat
from harness.prompts.template import Template
from harness.prompts.text import one_line

MEMO = "two\nlines \ue000\u2028 &#10;&#xe000;end"
ROWS = pd.DataFrame(
    {
        "type": pd.Categorical(["TRANSFER", None]),
        "amount": [1234.567, np.nan],
        "zero": [0.0, 0.0],
        "count": [2.0, 1.0],
        "memo": pd.Categorical([MEMO, "rent"]),
        "when": pd.to_datetime(["2024-03-05 14:30", None]),
        "opened": pd.to_datetime(["2024-03-01", "2024-03-02"]),
    }
)
TASK = load_task("simulated", {"narrative": []})
PYTHON_REPR = re.compile(
    r"0x[0-9a-f]{6}|Cell|ColumnInfo|<\w+ (object|method)|datetime\.", re.IGNORECASE
)


def prompt_format(source, rows=ROWS):
    template = Template(Path("custom.jinja"), source)
    return PromptFormat(template, TASK, describe_columns(TASK, list(rows), rows), ("0", "1"), None)


def value_of(expression, row=0, rows=ROWS):
    source = f"\n{{{{ {expression} }}}}{{{{ answer }}}}"
    return prompt_format(source, rows).examples(rows.iloc[[row]])[0][0].removeprefix("\n")


def prompt(source):
    """Render a prompt with the first row as a fraud shot and the second as the row being scored."""
    renderer = prompt_format(source)
    (before, after), (question, _) = renderer.examples(ROWS)
    return renderer.template.intro(renderer.variables) + before + "1" + after + question


# Each of these prints the same whether it is a cell or a plain value.
PLAIN = {
    "number": -12.5,
    "zero": 0.0,
    "text": "Cash out",
    "digits": "42",
    "time": datetime(2024, 3, 5, 14, 30),
}
OPERATORS = ["==", "!=", "<", "<=", ">", ">=", "in", "not in", "+", "-", "/"]
OTHERS = ["x", "2", "-12.5", "0", "'Cash out'", "'a'", "none", "[x]", "[-12.5, 'Cash out']"]
EXPRESSIONS = [
    *(f"(x {operator} {other}) == x" for operator in ("and", "or") for other in OTHERS),
    *(f"x {operator} {other}" for operator in [*OPERATORS, "%"] for other in OTHERS),
    *(f"{other} {operator} x" for operator in OPERATORS for other in OTHERS),
    *(f"x is {name}" for name in jinja2.tests.TESTS if name.isidentifier()),
    *(f"x is {name}(2.5)" for name in ("divisibleby", "eq", "ne", "lt", "le", "gt", "ge")),
    *("not x", "-x", "x * 2", "x // 2", "x ** 2", "x[:4]", "x[-1]", "x[::-1]", "x is in [x]"),
    *("{'Cash out': 1, -12.5: 2, 0: 3}.get(x, 4)", "{x: 1}[x]", "[x, x] | unique | list | length"),
    *("'%.2f' % x", "'%d' % x", "'%.2f' | format(x)", "'{:,.2f}'.format(x)", "'{:%H}'.format(x)"),
    *("x | round(1)", "x | round(0, 'floor')", "x | truncate(5, leeway=0)", "x | int(7)"),
    *("[x, 1] | sum", "[x, 1] | max == x", "[x, 'd'] | min", "([x, 1] | sort)[0] == x"),
    *("[x] | select | list | length", "[x] | select('gt', -20) | list | length"),
    *("[x] | map(attribute='hour') | first", "([x, x] | groupby('year'))[0].grouper"),
    *("[x] | selectattr('hour', 'eq', 14) | list | length", "x | default(5, true) == x"),
    *("x.lower()", "x.startswith(('C', 'D'))", "x.split()", "x.split() | last", "x.isdigit()"),
    *("x.replace('a', 'o')", "x.zfill(9)", "x.is_integer()", "', '.join([x, x])", "x.hour"),
    *("x.strftime('%a')", "x.date()", "x.weekday()", "(x - x.replace(day=1)).days"),
    *("x.replace(day=9) - x", "x.replace(day=9) > x", "x + (x - x.replace(day=1))"),
]


def plain_jinja(expression, value):
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
    try:
        return environment.from_string(f"{{{{ {expression} }}}}").render(x=value)
    except Exception:
        return None


def with_cell(expression, value):
    rows = pd.DataFrame({"x": [value]})
    try:
        return value_of(re.sub(r"\bx\b", "row.x", expression), rows=rows)
    except InputError as error:
        assert "custom.jinja, line 2: " in str(error)
        assert not re.search("Cell|harness", str(error))
        return None


@pytest.mark.parametrize("kind", PLAIN)
def test_operators_tests_and_methods_agree_with_plain_jinja(kind):
    value = PLAIN[kind]
    expected = {expression: plain_jinja(expression, value) for expression in EXPRESSIONS}
    actual = {expression: with_cell(expression, value) for expression in EXPRESSIONS}
    assert actual == expected


@pytest.mark.parametrize("kind", ["number", "text", "digits", "time"])
def test_every_filter_agrees_with_plain_jinja(kind):
    value = PLAIN[kind]
    for name in sorted(jinja2.filters.FILTERS.keys() - {"random"}):
        for expression in (f"x | {name}", f"x | {name} | list | length", f"[x] | {name} | first"):
            expected, actual = plain_jinja(expression, value), with_cell(expression, value)
            assert not PYTHON_REPR.search(actual or ""), expression
            if expected is None or PYTHON_REPR.search(expected):
                continue
            if kind != "time" or (actual is not None and name != "pprint"):
                assert actual == expected, expression


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("row.amount", "1235"),
        ("row.amount ~ ' EUR'", "1235 EUR"),
        ("'%s {}'.format(row.amount) % row.amount", "1235 1235"),
        ("row.amount | string | length", "4"),
        ("row.amount | default(0)", "1235"),
        ("[row.amount, row.zero] | max", "1235"),
        ("[row.amount, row.opened] | join('; ')", "1235; 2024-03-01"),
        ("[row.type, row.amount, row.opened]", "['TRANSFER', 1235, 2024-03-01]"),
        ("row.amount | float", "1234.567"),
        ("(row.type + ' of {}').format(row.amount)", "TRANSFER of 1235"),
        ("row.amount == row.amount.value", "True"),
        ("(row.when - row.opened).days", "4"),
        ("['none', 'one', 'two'][row.count]", "two"),
        ("row.when | tojson", '"2024-03-05 14:30:00"'),
        ("'amount' in row and 'label' not in row and 'amount' in columns", "True"),
        ("row.keys() | first ~ row.values() | first", "typeTRANSFER"),
        ("row.items() | first | join('=')", "type=TRANSFER"),
        ("row | items | first | join('=')", "type=TRANSFER"),
        ("row.get('label', 'unknown')", "unknown"),
        ("row | last", "2024-03-01"),
        ("row | select('number') | select | join(' ')", "1235 2"),
        ("columns[:2]", "['transaction type', 'amount']"),
        ("labels | tojson", '{"fraud": "1", "legitimate": "0"}'),
        ("'{0[fraud]} {1.hour}'.format(labels, row.when)", "1 14"),
    ],
)
def test_cells_print_in_their_format_and_compute_with_their_value(expression, text):
    assert value_of(expression) == text


def test_a_whole_row():
    rows = ROWS[["type", "amount"]]
    assert value_of("row", rows=rows) == "transaction type: TRANSFER, amount: 1235"
    assert value_of("row | tojson", rows=rows) == '{"amount": 1234.567, "type": "TRANSFER"}'
    assert value_of("row | tojson", 1, rows) == '{"amount": null, "type": null}'


def test_a_column_may_have_a_methods_name():
    rows = pd.DataFrame({"items": [3.0], "get": ["it"]})
    assert value_of("row.items ~ row.get ~ row.items() | length", rows=rows) == "3it2"
    assert value_of("row.values is defined", rows=rows) == "False"


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        *((f"row.amount{use}", "missing") for use in ("", " | float", " | round(1)", " | abs")),
        ("row.type | truncate(3)", "missing"),
        ("row.amount is none and row.amount == none and not row.amount", "True"),
        ("row.amount is number or row.type is string or row.amount == 0", "False"),
        ("row.type in ['missing', 'TRANSFER']", "False"),
        ("row.amount | default(0) + 1", "1"),
        ("row.zero | default(7)", "0"),
        ("row.amount | int(-1)", "-1"),
        ("row.when.hour | default('unknown')", "unknown"),
        ("row | select('none') | list | length", "3"),
    ],
)
def test_a_missing_value(expression, text):
    assert value_of(expression, row=1) == text


@pytest.mark.parametrize(
    "expression",
    [
        *("row.amount > 5", "5 > row.amount", "row.zero < row.amount", "row.amount | float > 5"),
        *("row.amount + 1", "2 * row.amount", "-row.amount", "row.amount is even"),
        *("'%.2f' % row.amount", "'%d' % row.amount", "'{:.2f}'.format(row.amount)"),
        *("[row.zero, row.amount] | sum", "[row.zero, row.amount] | sort", "row.amount.value > 5"),
        *("'A' in row.type", "row.type in 'AB'", "row.type[:2]", "row.type[0]", "'a' + row.type"),
        *("row.type | length", "row.type.lower()", "row.when.hour", "row.opened - row.when"),
        "1 / row.zero",
    ],
)
def test_an_error_on_a_missing_value_or_a_zero_says_how_to_guard_it(expression):
    with pytest.raises(InputError, match=r"custom.jinja, line 2: .*Guard it"):
        value_of(expression, row=1)


@pytest.mark.parametrize("bad_value", [np.nan, 0.0])
def test_a_check_finds_the_one_row_that_would_fail_later(bad_value):
    rows = pd.DataFrame({"amount": [*np.arange(1.0, 900), bad_value, 5.0]})
    renderer = prompt_format("{{ 1 / row.amount }} {{ answer }}", rows)
    renderer.check(rows[:899])
    with pytest.raises(InputError, match=r"line 1: .*Guard it"):
        renderer.check(rows)


def test_text_is_compared_as_its_raw_value():
    literal = repr(MEMO)
    for expression in (
        f"row.memo == {literal} and {{{literal}: true}}[row.memo] and row.memo in {literal}",
        f"row.memo | length == {len(MEMO)} and row.memo.splitlines()[0] == 'two'",
        r"'\n' in row.memo and '\\' not in row.memo and row.memo.upper().startswith('TWO\n')",
    ):
        assert value_of(expression) == "True"
    assert value_of(r"row.memo | replace('\n', ' ')").startswith("two lines")
    assert value_of("row.memo.value") == one_line(MEMO)


def test_a_cell_never_prints_a_line_break_or_marker():
    methods = [name for name in dir(str) if not name.startswith("_")]
    uses = [
        *(f" | {name}" for name in jinja2.filters.FILTERS),
        *(
            f".{name}({arguments})"
            for name in methods
            for arguments in ("", "'s'", "40", "'s', 'z'")
        ),
        *(" ~ ''", " + ''", " * 2", "[2:]", "[3]", " % ()", ".encode().decode()"),
        *(" | truncate(14, leeway=0)", " | safe", " | batch(4) | first", " | wordwrap(99)"),
    ]
    expressions = [f"row.memo{use}{end}" for use in uses for end in ("", " | join")]
    expressions += ["'{}'.format(row.memo)", "''.join(row.memo)", "(row.memo | safe).unescape()"]
    printed = 0
    for expression in expressions:
        try:
            text = value_of(expression)
        except InputError as error:
            assert "must write" not in str(error), expression
        else:
            assert one_line(text) == text and not PYTHON_REPR.search(text), expression
            printed += 1
    assert printed > 100


@pytest.mark.parametrize(
    "thing",
    [
        *("row.type.lower", "row | map('upper')", "labels", "row.items()", "range(3)"),
        *("[row.when.value]", "namespace()", "self", "cycler(1)", "[row.amonut]"),
    ],
)
@pytest.mark.parametrize(
    "form",
    [
        *("X", "[X]", "{1: X}", "'' ~ X", "X | upper", "X | json", "X | pprint", "[X] | join"),
        *("'%s' % X", "'%s' | format(X)", "'{}'.format(X)", "'a' | replace('a', X)"),
    ],
)
def test_no_python_object_reaches_a_prompt(thing, form):
    with pytest.raises(InputError, match=r"custom.jinja, line 2: "):
        value_of(form.replace("X", f"({thing})"))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("row.amonut is none", "Did you mean 'amount'"),
        ("row.type > 5", "'text' and 'int'"),
        ("row.when > '2024'", "such as `.hour`"),
        ("row.when | float", "a time is not a number"),
        ("(row.amount * 2) | level", "needs a cell"),
        ("'{0.lower}'.format(row.type)", "Call it"),
        ("'x' * (row.count * 10 ** 9) | int", "over 1,000,000 characters"),
        ("row.type * 10 ** 9", "over 1,000,000 characters"),
        ("row.type.ljust(10 ** 9)", "over 1,000,000 characters"),
        ("row.type | center(10 ** 9)", "over 1,000,000 characters"),
        ("row.memo._stored", "unsafe"),
        ("(row.type + '{0.__class__}').format(1)", "unsafe"),
        ("'{0._stored}'.format(row.memo)", "unsafe"),
    ],
)
def test_errors_name_the_line_and_the_cause(expression, message):
    with pytest.raises(InputError, match=f"custom.jinja, line 2: .*{message}"):
        value_of(expression)


def test_macros_that_multiply_their_calls_reach_the_limit(monkeypatch):
    monkeypatch.setattr("harness.prompts.sandbox._MAX_STEPS", 100)
    macro = "{% macro mNEXT() %}{{ mLAST() }}{{ mLAST() }}{% endmacro %}"
    macros = [macro.replace("NEXT", str(n + 1)).replace("LAST", str(n)) for n in range(40)]
    first = "{% macro m0() %}{{ row.count }}{{ answer }}{% endmacro %}"
    with pytest.raises(InputError, match="over 100 steps"):
        prompt(first + "".join(macros) + "{{ m40() }}")


def test_a_cell_as_a_width_is_limited_too():
    rows = pd.DataFrame({"n": [1e10]})
    for expression in ("'x' * row.n", "'x'.ljust(row.n)", "'x' | center(row.n)"):
        with pytest.raises(InputError, match="over 1,000,000 characters"):
            value_of(expression, rows=rows)


@pytest.mark.parametrize(
    "use",
    [
        "{% if answer == labels.fraud %}Emptied.{% endif %}{{ answer }}",
        "{% if false and answer %}{% endif %}{{ answer }}",
        "{{ answer | upper }}",
        "{{ answer | length }}{{ answer }}",
        "{{ answer is string }}{{ answer }}",
        "{{ answer[0] }}",
        "{{ answer.strip() }}",
        "{{ {'1': 'yes'}.get(answer) }}{{ answer }}",
        "{% set a = answer %}{{ 'yes' if a == '1' }}{{ a }}",
        "{{ '1' in [answer] }}{{ answer }}",
        "{{ (answer ~ '') | replace('1', 'yes') }}",
        "{% macro m(a) %}{% if a %}x{% endif %}{{ a }}{% endmacro %}{{ m(answer) }}",
        "{% set a %}{{ answer }}{% endset %}{{ a | length }}{{ a }}",
        "{% filter upper %}{{ answer }}{% endfilter %}",
        "{{ answer }}{{ answer }}",
    ],
)
def test_the_answer_can_only_be_printed_once(use):
    with pytest.raises(InputError, match=r"custom.jinja, line 2: .*answer"):
        prompt("{{ row.count }}\n" + use)


@pytest.mark.parametrize(
    "source",
    [
        "{{ row.count ~ ':' ~ answer }}",
        "{{ [row.count, answer] | join(':') }}",
        "{{ '%s:%s' % (row.count, answer) }}",
        "{{ '{}:{}'.format(row.count, answer) }}",
        "{% set a = answer %}{% for c in row if c.name == 'count' %}{{ c }}{% endfor %}:{{ a }}",
        "{% macro m(a, c) %} {{ c }}:{{ a }} {% endmacro %}{{ m(answer, row.count) | trim }}",
        "{% filter trim %} {{ row.count }}:{{ answer }}{% endfilter %}",
        "{% if row.count > 1 %}2:{{ answer }}{% else %}{{ row.count }}:{{ answer }}{% endif %}",
    ],
)
def test_the_answer_may_be_printed_indirectly(source):
    assert prompt(source) == "2:1\n1:"


@pytest.mark.parametrize(
    "source",
    [
        "{{ answer }}: {{ row.amount }}",
        "{{ row.type }} {{ answer }} {{ row.amount.value }}",
        "{{ row.type }} {{ answer }} {% for cell in row %}{{ cell }}{% endfor %}",
        "{{ row.type }} {{ answer }} {% if row.zero %}full{% endif %}",
        "{% set a = row.amount.value %}{{ row.type }} {{ answer }} {{ a }}",
        "{% macro m(c) %}{{ answer }} {{ c }}{% endmacro %}{{ m(row.amount) }}",
        "{{ answer ~ row.amount }}",
        "{{ row | length }} {{ row.amount.name }} {{ answer }} {{ row.amount }}",
        "{% for c in row %}{{ c }}{% if loop.first %}{{ answer }}{% endif %}{% endfor %}",
        "{% for c in row if c.name != 'memo' %}{{ c }}{% endfor %}{{ answer }} {{ row.memo }}",
    ],
)
def test_a_column_that_only_follows_the_answer_is_refused(source):
    with pytest.raises(InputError, match=r"custom.jinja, line 2: .* only after"):
        prompt("Row\n" + source)


def test_text_after_the_answer_may_repeat_what_came_before():
    source = "{{ 'many' if row.count > 1 else 'one' }} {{ answer }} (it was {{ row.count }})\n"
    assert prompt(source) == "many 1 (it was 2)\none "
    assert "1 as 2\n" in prompt("{{ row | join(' ') }} {{ answer }} as {{ row.count }}\n")


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ row.count }} A: {{ answer }}", "2 A: 1\n1 A: "),
        ("{{ row.count }} A: {{ answer }}.", "2 A: 1.\n1 A: "),
        ("{{ row.count }} A: {{ answer }}; ", "2 A: 1; 1 A: "),
        ("\n{{ row.count }} A: {{ answer }}", "\n2 A: 1\n1 A: "),
        (
            "{% block intro %}Q{% endblock %}\n"
            "{% block example %}{{ row.count }}:{{ answer }}{% endblock %}\n",
            "Q\n2:1\n1:",
        ),
    ],
)
def test_shots_are_separated_by_whitespace(source, text):
    assert prompt(source) == text


@pytest.mark.parametrize(
    ("lines", "text"),
    [
        ("{% for n in [1, 2] %}{{ n }}{% endfor %}\n", "12\n"),
        ("{% for n in [1, 2] %}{{ n }}{% endfor %}\r\n", "12\n"),
        ("{% for n in [1, 2] %}\n{{ n }}{% if n > 1 %}!{% endif %}\n{% endfor %}\n", "1\n2!\n"),
        ("a {# why #}\n", "a \n"),
        ("{% for n in [1, 2] %}\n{{ n }}\n{% endfor %}\n", "1\n2\n"),
        ("a\n{% if false %}b{% endif %}\n", "a\n"),
        ("{% for n in [1, 2] %}{{ n ~ '\\n' }}{% endfor %}\n", "1\n2\n"),
        ("{% if true %}a{% endif %}\n\n", "a\n"),
        ("{% if true %}a{% endif +%}\n", "a\n"),
        ("{% if true %}a{% endif -%}\n", "a"),
        ("{% if true %}a{% endif %}\n{{- 'b' }}", "ab"),
        ("{% macro m() %}\n{% if true %}a{% endif %}\n{% endmacro %}\n{{ m() }}b", "ab"),
    ],
)
def test_a_line_of_text_that_ends_in_a_tag_keeps_its_line_break(lines, text):
    assert prompt_format(lines + "A: {{ answer }}").examples(ROWS)[0][0] == text + "A: "


def test_kept_line_breaks_do_not_move_the_line_of_an_error():
    with pytest.raises(InputError, match="line 3: "):
        prompt("{% if true %}a{% endif %}\nb {# c #}\n{{ row.amonut }}{{ answer }}")


def test_words_are_traced_to_their_columns_through_conditions_filters_and_methods():
    source = (
        "{% if row.type | lower == 'transfer' and row.amount > 5 and row.zero.name == 'zero' %}"
        "{{ row.type.title() }} {{ row.memo[:3] | upper }} {{ row.amount | money }}"
        " {{ row.when.strftime('%a') }} {{ row.count }}{% endif %}: {{ answer }}"
    )
    text, source_columns = prompt_format(source).traced(ROWS[:1])
    words = pd.Series(list(text)).groupby(pd.Series(source_columns)).agg("".join).to_dict()
    assert words == {
        "type": "Transfer",
        "memo": "TWO",
        "amount": "1,234.57",
        "when": "Tue",
        "count": "2",
    }


def test_only_built_in_templates_keep_the_keys_of_earlier_scores():
    built_in = Template.load("list")
    assert Template(Path("copy.jinja"), built_in.source).identity == built_in.source
    edited = Template(built_in.path, built_in.source + "\n")
    assert edited.identity not in (built_in.source, edited.source)
