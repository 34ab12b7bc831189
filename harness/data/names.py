"""What a column's name suggests about its role. It is a hint, which the values must bear out."""

import re

from harness.data.task import plain_words

_ID = re.compile(r"\b(id|uuid|guid|iban)$")
# Measurements have such names too: `visit_number`, `age_of_account`.
_WEAK_ID = re.compile(r"\b(key|no|nr|nbr|num|number|account)$")
_CODE = re.compile(r"\b((zip|post)?code|cd|zip\d?|postal|plz|mcc|bin|iin|sku|sic|naics)$")
_AMOUNT = re.compile(r"\b(amount|amt)\b")
_MEASURE = re.compile(
    r"\b(amount|amt|age|balance|cents|cost|count|cnt|income|price|qty|quantity|rate|ratio|salary"
    r"|score|total|value|sum|avg|mean|min|max|seconds|minutes?|hours?|days|weeks|months|years?)\b"
    r"|^(n|num) "
)
_MEASURE_OF = re.compile(r"^(?!id |code )\S.* (of|per|since|by|on|in|for|with) ")
_TIME = re.compile(
    r"\b(time|date|datetime|timestamp|ts|dt|epoch|unix|day|month|period|dob|birthday|created"
    r"|updated|opened|closed|joined|registered|signup|login|seen|expires)\b|\b(at|on)$"
)
_INDEX = re.compile(r"unnamed: \d+|#|(row ?)?(index|idx)( level \d+)?|row")
_ACCOUNT = re.compile(
    r"(bank |credit |debit |from |origin |payer |sender |source )?"
    r"(account|acct|card|(card ?|policy ?)?holder|client|cust(omer)?|member|patient|user)"
    r" ?(id|key|name|no|nr|num|number|e ?mail)?|(full )?name|e ?mail( address)?"
)
_OUTLET = re.compile(
    r"\b(merchant|shop|store|seller|vendor|supplier|retailer|provider|dealer|agent|broker|courier"
    r"|terminal|atm|pos|branch|office|site|product|item|sku|category|campaign|channel|location"
    r"|city|region|country|zip|postcode|mcc)s?\b"
)


def _words(key: str) -> str:
    return plain_words(key).lower()


def names_an_id(key: str) -> bool:
    return bool(_ID.search(_words(key)))


def may_name_an_id(key: str) -> bool:
    return names_an_id(key) or bool(_WEAK_ID.search(_words(key)))


def names_a_code(key: str) -> bool:
    """Whether it is named like an entry of a list of codes, such as a postcode."""
    return bool(_CODE.search(_words(key)))


def names_an_amount(key: str) -> bool:
    return bool(_AMOUNT.search(_words(key)))


def names_a_measurement(key: str) -> bool:
    """`age_of_account` and `orders_per_id` do. `rate_id` does not."""
    words = _words(key)
    return bool(_MEASURE_OF.search(words) or (_MEASURE.search(words) and not names_an_id(key)))


def names_a_time(key: str) -> bool:
    return bool(_TIME.search(_words(key)))


def names_an_index(key: str) -> bool:
    """Whether it is named like a saved DataFrame index or a row number."""
    return bool(_INDEX.fullmatch(_words(key)))


def names_an_account(key: str) -> bool:
    """The whole name must match, since a column such as `claims_by_customer` is a count."""
    return bool(_ACCOUNT.fullmatch(_words(key)))


def names_an_outlet(key: str) -> bool:
    """Whether it names where or what is bought, which later transactions will have again."""
    return bool(_OUTLET.search(_words(key)))
