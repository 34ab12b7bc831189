"""The one place where text becomes token ids: prompt and label together, for every backend."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from harness.engines.base import Ids, Prompt, common_length
from harness.errors import CellError
from harness.prompts.text import BREAK, SLOT

_OVERLAP = 200  # characters of the shared beginning that are tokenized again with each row
_UNSETTLED = 8  # its last tokens, which may merge with what follows
_TRANSCRIPT = (  # for a base model, which has no chat template
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n\n{% endfor %}Assistant: "
)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_FIXED_DAY = datetime(2024, 7, 26)


class Tokens:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        controls = [
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if len(token.content) > 1 and (token.special or token.content.startswith("<"))
        ]
        self._control = re.compile("(?=" + ("|".join(map(re.escape, controls)) or "(?!)") + ").")
        marked, bare = (tokenizer.encode("a", add_special_tokens=add) for add in (True, False))
        self.start: Ids = tuple(marked[: marked.index(bare[0])])  # BOS, for models that take one

    def as_text(self, text: str) -> str:
        """Mark a break inside each control token, so that it is spelt out and not obeyed."""
        return self._control.sub(lambda first: first[0] + BREAK, text)

    def chat(self, turns: Sequence[str]) -> tuple[str, str]:
        """Alternating turns, the user's first and last: the text up to their end, and after it."""
        turns = [*turns[:-1], turns[-1] + SLOT]
        text = self.tokenizer.apply_chat_template(
            [
                {"role": ("user", "assistant")[at % 2], "content": self.as_text(turn)}
                for at, turn in enumerate(turns)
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
        """With a fixed day in place of today, or the scores would change at midnight."""
        source = self.tokenizer.get_chat_template() if self.tokenizer.chat_template else _TRANSCRIPT
        return _TODAY.sub(lambda call: repr(_FIXED_DAY.strftime(call[2])), source)

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        pieces = [text.split(BREAK) for text in texts]
        flat = [piece for text in pieces for piece in text]
        encoded = iter(
            self.tokenizer(
                flat, add_special_tokens=False, return_attention_mask=False, verbose=False
            )["input_ids"]
        )
        return [sum((tuple(next(encoded)) for _ in text), ()) for text in pieces]

    def readable(self, text: str, label: str, label_ids: Ids) -> str:
        """The text that a prompt's ids stand for: a space that joined the label is not in it."""
        whole = text.replace(BREAK, "") + label
        spelt = self.tokenizer.decode(label_ids, clean_up_tokenization_spaces=False)
        return whole.removesuffix(spelt if whole.endswith(spelt) else label)


class Continuations:
    """Prompts that begin with one long `head`, which is tokenized once."""

    def __init__(self, tokens: Tokens, start: Ids, head: str, labels: tuple[str, str]) -> None:
        self.tokens, self.start, self.head, self.labels = tokens, start, head, labels
        head_ids, overlap_ids = tokens.encode([head, head[-_OVERLAP:]])
        anchored = head_ids[-2 * _UNSETTLED :] == overlap_ids[-2 * _UNSETTLED :]
        if len(head) > _OVERLAP and len(overlap_ids) > 2 * _UNSETTLED and anchored:
            self._overlap, self._anchor = head[-_OVERLAP:], overlap_ids[:-_UNSETTLED]
            self._settled = start + head_ids[:-_UNSETTLED]
        else:
            self._overlap, self._anchor, self._settled = head, (), start
        self.prefix, self._extra = self._settled, Ids()

    def share(self, samples: Sequence[str]) -> None:
        """Move the tokens that these continuations all begin with into the prefix."""
        tails = [prompt.tail for prompt in self.prompts(samples) if prompt.prefix is self.prefix]
        if tails:
            self._extra = min(tails)[: common_length(min(tails), max(tails))][:-1]
            self.prefix = self._settled + self._extra

    def prompts(self, texts: Sequence[str]) -> list[Prompt]:
        labels = [self.tokens.as_text(label) for label in self.labels]
        encoded = self.tokens.encode([self._overlap + t + label for t in texts for label in labels])
        lead = self._anchor + self._extra
        prompts = []
        for text, *pair in zip(texts, encoded[::2], encoded[1::2], strict=True):
            prefix, cut = self.prefix, len(lead)
            if common_length(*pair) <= cut or pair[0][:cut] != lead:  # it reaches into the prefix
                whole = self.tokens.encode([self.head + text + label for label in labels])
                pair = [self.start + ids for ids in whole]
                cut = min(common_length(prefix, pair[0]), common_length(*pair) - 1)
                prefix = prefix[:cut]
            end = common_length(*pair)
            if end == min(map(len, pair)) or end == 0:
                raise CellError(
                    f"The labels {self.labels[0]!r} and {self.labels[1]!r} cannot be told apart:"
                    " the tokens of one begin the other. Try --set llm.labels=no,yes."
                )
            label_ids = pair[0][end:], pair[1][end:]
            if self.tokens.tokenizer.unk_token_id in label_ids[0] + label_ids[1]:
                raise CellError(f"The model has no tokens for the labels {self.labels}.")
            prompts.append(Prompt(prefix, pair[0][cut:end], label_ids))
        return prompts
