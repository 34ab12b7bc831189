"""How many rows can be reviewed. Every command reads `--budget` in this one way."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any

from pydantic import PlainValidator


@dataclass(frozen=True)
class Budget:
    """A number of reviews, or a share of the rows of a file, a test set or a period."""

    size: Fraction
    is_share: bool

    @classmethod
    def parse(cls, value: Any) -> Budget:
        if isinstance(value, Budget):
            return value
        if match := re.fullmatch(r"(\d*\.?\d+(?:e-\d\d?)?) ?(%?)", str(value).strip()):
            number, percent_sign = match.groups()
            size = Fraction(number)
            if percent_sign and size <= 100:
                return cls(size / 100, is_share=True)
            if not percent_sign and 0 < size < 1:
                return cls(size, is_share=True)
            if not percent_sign and number.isdecimal():
                return cls(size, is_share=False)
        raise ValueError(
            "give a number of reviews, such as 200, or a share of the rows, such as 1%"
        )

    def reviews(self, rows: float) -> float:
        return float(self.size * Fraction(rows) if self.is_share else self.size)

    def share(self, rows: float) -> float:
        return min(1.0, self.reviews(rows) / rows)

    def __str__(self) -> str:
        if self.is_share:
            return f"{float(100 * self.size):.3g}% of rows"
        return f"{int(self.size):,} rows"


BudgetOption = Annotated[Budget, PlainValidator(Budget.parse)]
