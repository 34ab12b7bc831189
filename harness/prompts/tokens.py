"""The only place where prompts become token ids, so that every backend gets the same ones.

A prompt is always tokenized together with each label.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from harness.engines.base import Ids, Prompt, common_length
from harness.errors import CellError
from harness.prompts.text import BREAK, SLOT

_OVERLAP_CHARACTERS = 200  # this much of the shared text is tokenized again with each row
_UNSTABLE_TOKENS = 8  # this many of its last tokens may merge with the text that follows
_FALLBACK_CHAT_TEMPLATE = (  # for a base model, which has no chat template
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n\n{% endfor %}Assistant: "
)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_FIXED_DATE = datetime(2024, 7, 26)


class Tokens:
    """Wraps a Hugging Face tokenizer so that table text can never act as a control token."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        controls = [
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if len(token.content) > 1 and (token.special or token.content.startswith("<"))
        ]
        self._control = re.compile("(?=" + ("|".join(map(re.escape, controls)) or "(?!)") + ").")
        with_special = tokenizer.encode("a", add_special_tokens=True)
        bare = tokenizer.encode("a", add_special_tokens=False)
        # This is the BOS token, for models that take one.
        self.start: Ids = tuple(with_special[: with_special.index(bare[0])])

    def escape_control_tokens(self, text: str) -> str:
        """Insert a `BREAK` into each control token, so that it is tokenized as ordinary text."""
        return self._control.sub(lambda first: first[0] + BREAK, text)

    def apply_chat_template(self, turns: Sequence[str]) -> tuple[str, str]:
        """Format alternating turns as a chat. The first and the last turn are the user's.

        Returns the text up to the end of the last turn's content, and the text that follows it.
        """
        turns = [*turns[:-1], turns[-1] + SLOT]
        text = self.tokenizer.apply_chat_template(
            [
                {
                    "role": ("user", "assistant")[index % 2],
                    "content": self.escape_control_tokens(turn),
                }
                for index, turn in enumerate(turns)
            ],
            chat_template=self._chat_template(),
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        before, after = text.split(SLOT)
        if after.rstrip().endswith("<think>"):
            after += "\n</think>\n\n"
        return before, after

    def _chat_template(self) -> str:
        """Return the chat template with a fixed date, or scores would change at midnight."""
        source = (
            self.tokenizer.get_chat_template()
            if self.tokenizer.chat_template
            else _FALLBACK_CHAT_TEMPLATE
        )
        return _TODAY.sub(lambda call: repr(_FIXED_DATE.strftime(call[2])), source)

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Tokenize each text. No token spans a `BREAK` marker."""
        pieces = [text.split(BREAK) for text in texts]
        flat = [piece for text in pieces for piece in text]
        encoded = iter(
            self.tokenizer(
                flat, add_special_tokens=False, return_attention_mask=False, verbose=False
            )["input_ids"]
        )
        return [sum((tuple(next(encoded)) for _ in text), ()) for text in pieces]

    def prompt_text(self, text: str, label: str, label_ids: Ids) -> str:
        """Return the text of a prompt's ids, without a space that became part of the label."""
        whole = text.replace(BREAK, "") + label
        label_text = self.tokenizer.decode(label_ids, clean_up_tokenization_spaces=False)
        return whole.removesuffix(label_text if whole.endswith(label_text) else label)


class SharedPrefixEncoder:
    """Tokenizes prompts that all begin with one long text, `head`, which is tokenized only once."""

    def __init__(self, tokens: Tokens, start: Ids, head: str, labels: tuple[str, str]) -> None:
        self.tokens = tokens
        self.start = start
        self.head = head
        self.labels = labels
        head_ids, overlap_ids = tokens.encode([head, head[-_OVERLAP_CHARACTERS:]])
        anchored = head_ids[-2 * _UNSTABLE_TOKENS :] == overlap_ids[-2 * _UNSTABLE_TOKENS :]
        if len(head) > _OVERLAP_CHARACTERS and len(overlap_ids) > 2 * _UNSTABLE_TOKENS and anchored:
            self._overlap = head[-_OVERLAP_CHARACTERS:]
            self._anchor = overlap_ids[:-_UNSTABLE_TOKENS]
            self._stable_ids = start + head_ids[:-_UNSTABLE_TOKENS]
        else:
            self._overlap = head
            self._anchor = ()
            self._stable_ids = start
        self.prefix = self._stable_ids
        self._shared_row_ids = Ids()

    def extend_prefix(self, samples: Sequence[str]) -> None:
        """Move the tokens that all of these sample texts begin with into the shared prefix."""
        tails = [prompt.tail for prompt in self.prompts(samples) if prompt.prefix is self.prefix]
        if tails:
            common = min(tails)[: common_length(min(tails), max(tails))]
            self._shared_row_ids = common[:-1]  # a prompt's tail must not be empty
            self.prefix = self._stable_ids + self._shared_row_ids

    def prompts(self, texts: Sequence[str]) -> list[Prompt]:
        """Tokenize `head` followed by each text, and split off the two labels' tokens."""
        labels = [self.tokens.escape_control_tokens(label) for label in self.labels]
        encoded = self.tokens.encode(
            [self._overlap + text + label for text in texts for label in labels]
        )
        expected_start = self._anchor + self._shared_row_ids
        prompts = []
        for text, *pair in zip(texts, encoded[::2], encoded[1::2], strict=True):
            prefix = self.prefix
            cut = len(expected_start)
            if common_length(*pair) <= cut or pair[0][:cut] != expected_start:
                # This row does not continue the shared prefix, so tokenize its whole prompt.
                whole = self.tokens.encode([self.head + text + label for label in labels])
                pair = [self.start + ids for ids in whole]
                cut = min(common_length(prefix, pair[0]), common_length(*pair) - 1)
                prefix = prefix[:cut]
            end = common_length(*pair)
            if end == min(map(len, pair)) or end == 0:
                raise CellError(
                    f"The labels {self.labels[0]!r} and {self.labels[1]!r} cannot be told apart:"
                    " the tokens of one are a prefix of the other's. Try --set llm.labels=no,yes."
                )
            label_ids = pair[0][end:], pair[1][end:]
            if self.tokens.tokenizer.unk_token_id in label_ids[0] + label_ids[1]:
                raise CellError(f"The model has no tokens for the labels {self.labels}.")
            prompts.append(Prompt(prefix, pair[0][cut:end], label_ids))
        return prompts
