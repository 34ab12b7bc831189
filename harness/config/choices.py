"""The values that an option can take, and defaults that the help quotes. It imports no library."""

from typing import Literal

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first", "year-first"]
TimeUnit = Literal[
    "nanoseconds", "microseconds", "milliseconds", "seconds", "minutes", "hours", "days"
]
Role = Literal[
    "number", "category", "text", "date", "time-of-day", "duration", "entity", "identifier"
]
SplitKind = Literal["stratified", "time", "group"]
Backend = Literal["auto", "transformers", "vllm", "server"]
Dtype = Literal["auto", "float32", "bfloat16", "float16"]
Overflow = Literal["refuse", "windows"]
ShotSelection = Literal["random", "nearest"]
StreamMode = Literal["frozen", "refit", "online"]
BanditPolicy = Literal["ucb1", "thompson", "discounted-ucb", "sliding-ucb"]

DEFAULT_LLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_ENCODER = "distilbert/distilbert-base-uncased"
DEFAULT_SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
