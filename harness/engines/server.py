"""A client for the completions API of a running `vllm serve`."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import urllib3

from harness.engines.base import Prompt, ScoredBatch, group_duplicates
from harness.engines.options import public_url, redact_message
from harness.engines.questions import (
    TokenQuery,
    check_context_length,
    score_responses,
    token_queries,
)
from harness.errors import CellError, InputError

KEY_VARIABLE = "VLLM_API_KEY"
_MINUS_INFINITY = -9999.0  # the server sends this, because JSON has no infinity


def base_url(url: str) -> str:
    """Validate `--url`, and return it without a trailing `/v1`."""
    try:
        parts = urllib3.util.parse_url(url)
    except ValueError:
        parts = urllib3.util.Url()
    if parts.auth or parts.query or parts.fragment:  # the address is stored with the results
        raise InputError(f"--url must hold no password or query. Put a key in {KEY_VARIABLE}.")
    if parts.scheme not in ("http", "https") or not parts.host:
        raise InputError("--url must be an address such as http://127.0.0.1:8000.")
    return parts.url.rstrip("/").removesuffix("/v1")


class ServerEngine:
    """Scores prompts through concurrent HTTP requests, with retries."""

    alive = True  # after a failure, the next call simply tries the server again

    def __init__(
        self, url: str, model: str, concurrency: int = 32, retries: int = 5, timeout: float = 300
    ) -> None:
        self._url = url
        self._name = public_url(url)  # safe to use in messages, which are stored
        self._concurrency = concurrency
        self.description = f"the vLLM server at {self._name}"
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise CellError(f"{KEY_VARIABLE} holds characters that cannot be sent in a header.")
        self._http = urllib3.PoolManager(
            maxsize=concurrency,
            timeout=urllib3.Timeout(connect=min(10, timeout), read=timeout),
            retries=urllib3.Retry(
                retries,
                allowed_methods=None,  # scoring changes nothing, so a POST can be repeated
                status_forcelist=(408, 429, 500, 502, 503, 504),
                backoff_factor=0.5,
                backoff_max=30,
                backoff_jitter=0.25,
                retry_after_max=60,
                raise_on_status=False,
            ),
        )
        self._model = model
        self._served: dict[str, Any] | None = self._find_model()

    def score(self, prompts: Sequence[Prompt]) -> Iterator[ScoredBatch]:
        # After a failure, check the model again: the server may have been replaced.
        served = self._served = self._served or self._find_model()
        check_context_length(prompts, served.get("max_model_len"), "the server")
        stop = threading.Event()
        failures: list[CellError] = []

        def score_one(group: list[int]) -> ScoredBatch | None:
            if stop.is_set():
                return None
            prompt = prompts[group[0]]
            try:
                responses = (self._query(served["id"], query) for query in token_queries(prompt))
                return score_responses(prompts, [group], responses)
            except CellError as error:
                failures.append(error)
                stop.set()
                return None

        pool = ThreadPoolExecutor(self._concurrency)
        try:
            groups = group_duplicates(prompts)
            # Requests that are in flight at a failure still finish, and their scores are kept.
            for future in as_completed([pool.submit(score_one, group) for group in groups]):
                if batch := future.result():
                    yield batch
        finally:
            stop.set()
            pool.shutdown(wait=False, cancel_futures=True)
        if failures:
            self._served = None
            raise failures[0]

    def close(self) -> None:
        self._http.clear()

    def _find_model(self) -> dict[str, Any]:
        """Find the model in the server's list, by its alias or the name it was loaded from."""
        try:
            cards: list[dict[str, Any]] = self._request("/v1/models")["data"]
            names = [(str(card["id"]), str(card.get("root") or card["id"])) for card in cards]
        except LookupError, TypeError, AttributeError:
            raise CellError(f"{self._name} does not list its models as vLLM does.") from None
        model_paths = {Path(self._model), Path(self._model).resolve()}
        for card, known_as in zip(cards, names, strict=True):
            if model_paths & set(map(Path, known_as)):
                return card
        served = ", ".join(root for _, root in names) or "no model"
        raise CellError(f"{self._name} serves {served}, not {self._model}. Name it with --model.")

    def _query(self, model: str, query: TokenQuery) -> dict[int, float]:
        ids, tokens = query
        request = {
            "model": model,
            "prompt": ids,
            "max_tokens": 1,
            "temperature": 0,
            "logprobs": len(tokens),
            "logprob_token_ids": tokens,
            "return_tokens_as_token_ids": True,
        }
        reply = self._request("/v1/completions", request)
        try:
            if reply["model"] != model or reply["usage"]["prompt_tokens"] != len(ids):
                raise CellError(f"{self._name} scored another model or a truncated prompt.")
            log_probs = reply["choices"][0]["logprobs"]["top_logprobs"][0]
            values = {token: float(log_probs.get(f"token_id:{token}", "-inf")) for token in tokens}
        except LookupError, TypeError, AttributeError, ValueError:
            raise CellError(f"{self._name} answered without log-probabilities.") from None
        return {token: value for token, value in values.items() if value > _MINUS_INFINITY}

    def _request(self, path: str, body: dict[str, Any] | None = None) -> Any:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            response = self._http.request(
                "POST" if body else "GET",
                self._url + path,
                json=body,
                headers=headers,
                redirect=False,
            )
            if response.status == 200:
                return response.json()
            problem = f"answered {response.status}: {response.data.decode(errors='replace')}"
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", None) or error
            problem = f"did not answer ({type(cause).__name__})"
        except ValueError:
            problem = "did not answer in JSON"
        private = [part for part in self._url.split("/") if part not in self._name.split("/")]
        problem = redact_message(problem, {"key": self._key, "path": private})
        remedy = (
            f"Put its key in {KEY_VARIABLE}."
            if problem.startswith(("answered 401", "answered 403"))
            else "Run the same command again to resume after the finished rows."
        )
        raise CellError(f"{self._name} {' '.join(problem[:300].split())}. {remedy}")
