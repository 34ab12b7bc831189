"""The options of the commands that read stored results."""

from pydantic import field_validator

from harness.config.budget import Budget, BudgetOption
from harness.config.option import Options, option
from harness.config.types import CommaList, Filters, TableSource


class MetricOptions(Options):
    subject = "Output"

    metric: CommaList[str] = option(
        [],
        "A metric to report. Of the ranking: roc_auc, average_precision, recall_at_1pct_fpr. Of the"
        " decisions: accuracy, recall, specificity, false_positive_rate, precision, f1, f2,"
        " macro_f1, mcc, and reward (the mean payoff per row). Of a review team's work:"
        " precision_at_budget, recall_at_budget, money_saved. Of the probabilities: brier,"
        " calibration_error. Of the cost: tokens_per_row, seconds_per_row.",
        default_text="roc_auc in a printed table; all metrics in CSV, JSON and DataFrames",
        metavar="NAME",
        example=["roc_auc", "recall"],
    )


class ReviewOptions(Options):
    """What a review team can do, which the metrics at a budget and `money_saved` depend on."""

    subject = "Review capacity"

    budget: BudgetOption | None = option(
        None,
        "How many test rows can be reviewed, or what share of them, for precision_at_budget,"
        " recall_at_budget and money_saved.",
        default_text="1%, and no limit for money_saved",
        metavar="N|P%",
        example="0.5%",
    )
    review_cost: float | None = option(
        None,
        "The cost of reviewing one row, in the currency of the amounts, for money_saved.",
        default_text="the decision threshold times the mean amount of a training fraud",
        metavar="MONEY",
        example=20,
        ge=0,
    )

    @field_validator("budget")
    @classmethod
    def _some_reviews(cls, budget: Budget | None) -> Budget | None:
        if budget and not budget.size:
            raise ValueError("nothing can be measured without a review")
        return budget


class FilterOptions(Options):
    subject = "Choosing results"

    where: Filters = option(
        {},
        "Keep only the results with this value of task, method, template, model, variant or shots.",
        metavar="FIELD=VALUE",
        example={"method": "lightgbm"},
    )


class ExportOptions(FilterOptions):
    subject = FilterOptions.subject

    members: bool = option(
        False, "Also list each member of a voting ensemble, such as rdqn.", example=True
    )


class TableOptions(ExportOptions, MetricOptions, ReviewOptions):
    subject = MetricOptions.subject

    against: str | None = option(
        None,
        "Report each result's paired difference from this method. Add a template or a setting if"
        " the name is ambiguous, as in 'llm markdown'.",
        metavar="METHOD",
        example="lightgbm",
    )


class ReportOptions(ReviewOptions):
    subject = "Example rows"

    rows: bool = option(
        True,
        "Show example prompts and misclassified rows. Without them the report holds no data from"
        " the table, and does not need it.",
        default_text="shown",
        flags=["--rows/--no-rows"],
        example=False,
    )
    data: TableSource | None = option(
        None,
        "The run's table, if it has moved or was a DataFrame.",
        metavar="TABLE",
        example="payments.csv",
    )
