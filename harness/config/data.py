"""The options that describe a table. A task file has the same keys, as `Task` inherits them."""

from harness.config.choices import DateOrder, DecimalMark, Role, SplitKind, TimeUnit
from harness.config.option import Options, option
from harness.config.types import Roles, Several, TableSource, TextEncoding


class FileOptions(Options):
    subject = "Reading the file"

    decimal: DecimalMark | None = option(
        None,
        "The decimal separator. It is needed only if a number such as 1,234 is ambiguous.",
        example="comma",
    )
    dates: DateOrder | None = option(
        None,
        "The order of day, month and year. It is needed only if a date such as 03/04/2020 is"
        " ambiguous.",
        example="day-first",
    )
    encoding: TextEncoding | None = option(
        None,
        "The text encoding of a CSV file.",
        default_text="UTF-8, UTF-16 or Windows-1252, whichever the file is",
        metavar="NAME",
        example="cp1251",
    )
    sheet: str | None = option(
        None,
        "The sheet to read from an Excel or OpenDocument workbook.",
        default_text="the sheet that has the label column",
        metavar="NAME",
        example="2024",
    )


class ColumnOptions(Options):
    subject = "Columns"

    label: str | None = option(
        None,
        "The target column, which says whether a row is fraud. A data file needs it.",
        metavar="COLUMN",
        example="is_fraud",
    )
    positive: str | None = option(
        None,
        "The value of the label column that means fraud.",
        default_text="1, true, yes, y or fraud",
        metavar="VALUE",
        example="chargeback",
    )
    negative: Several[str] = option(
        [],
        "A value of the label column that means legitimate. Rows with any other value count as"
        " unlabelled. With 'rest', every value but the positive one is legitimate.",
        default_text="the label's other value",
        metavar="VALUE",
        example=["licit"],
    )
    time: str | None = option(
        None,
        "The time column. Models are then tested on rows later than their training rows. Its hour"
        " and weekday are features, and the time itself is not.",
        metavar="COLUMN",
        example="paid_at",
    )
    time_unit: TimeUnit = option(
        "seconds",
        "The unit of the time column, if it holds numbers.",
        default_text="the unit in which they are Unix times, or else seconds",
        example="hours",
    )
    skip_bad_times: bool = option(
        False,
        "Leave out rows whose time is missing or invalid, instead of stopping.",
        example=True,
    )
    amount: str | None = option(
        None,
        "The column with the transaction amount, for the money metrics and account features.",
        default_text="the only numeric column with 'amount' or 'amt' in its name",
        metavar="COLUMN",
        example="total",
    )
    history: bool | None = option(
        None,
        "Add features from each entity's other rows: its fraud rate in training and, with a time"
        " column, the counts and amounts of its earlier rows.",
        default_text="on, unless a task file lists all features",
        flags=["--history/--no-history"],
        example=False,
    )
    role: Roles = option(
        {},
        "A column's role, instead of the inferred one.",
        choices=Role,
        metavar="COLUMN=ROLE",
        example={"branch": "category"},
    )
    drop: Several[str] = option(
        [], "A column to leave out of the features.", metavar="COLUMN", example=["notes"]
    )
    text: Several[str] = option(
        [],
        "A column to read as it is written even if it looks numeric, such as a postcode. Its"
        " values decide whether it is categories or free text.",
        metavar="COLUMN",
        example=["zip"],
    )
    personal: Several[str] = option(
        [],
        "A column of personal data. Its values are hidden in prompts, reports and saved models.",
        metavar="COLUMN",
        example=["name"],
    )
    base_rate: float | None = option(
        None,
        "The true fraud rate, if the data was downsampled by class. Metrics and probabilities are"
        " reweighted to it.",
        default_text="the rate in the data",
        subject="Data and split",
        metavar="RATE",
        example=0.002,
        gt=0,
        lt=1,
    )


class DataOptions(ColumnOptions, FileOptions):
    subject = "Data and split"

    data: TableSource | None = option(
        None,
        "A local copy of the task's table, or the folder with its files, instead of downloading"
        " it.",
        metavar="TABLE",
        example="paysim.csv",
    )
    split: SplitKind | None = option(
        None,
        "How rows are split into training, validation and test sets: at random within each class,"
        " in time order, or with each account kept in one set.",
        default_text="time if there is a time column; else group if an account's rows share their"
        " label; else stratified",
        example="group",
    )
    folds: int | None = option(
        None,
        "The number of cross-validation folds. With 1 there is a single 20% test set.",
        default_text="5 for a file whose test set would have under 100 frauds, else 1",
        metavar="N",
        example=5,
        ge=1,
        le=20,
    )
    entity: Several[str] = option(
        [],
        "A column that identifies an account, card or customer. It gives features from the"
        " account's other rows, and graph edges. A group split uses the first one.",
        default_text="identifier columns whose values recur",
        subject="Columns",
        metavar="COLUMN",
        example=["card_id"],
    )
