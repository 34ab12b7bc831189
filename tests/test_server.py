"""Server faults that a real vLLM cannot produce on demand. test_vllm.py uses a real server."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pytest

import harness

KEY = "test-key-that-must-not-be-stored"


@pytest.fixture
def server(serve, tiny, monkeypatch):
    """A mock server whose scores depend only on the prompt. `fault(n)` breaks the nth request."""
    state = SimpleNamespace(fault=lambda n: None, requests=0, answered=0, root=tiny)
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            if self.headers["Authorization"] != f"Bearer {KEY}":
                return self.reply(401, {"error": "Unauthorized"})
            return self.reply(200, {"data": [{"id": "alias", "root": state.root}]})

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                state.requests += 1
                fault = state.fault(state.requests)
                state.answered += fault is None
            if fault == "stall":
                time.sleep(1)
            if fault in ("stall", "die"):
                return None
            if isinstance(fault, int):
                return self.reply(fault, {"error": self.headers["Authorization"]})
            prompt, tokens = request["prompt"], request["logprob_token_ids"]
            log_probs = {
                f"token_id:{token}": -(sum(prompt) * token % 997) / 100 for token in tokens
            }
            if fault == "no label":
                log_probs.popitem()
            if fault == "floor":
                log_probs = dict.fromkeys(log_probs, -9999.0)
            body = {"model": "alias", "usage": {"prompt_tokens": len(prompt) - (fault == "cut")}}
            choice = {"logprobs": None if fault == "empty" else {"top_logprobs": [log_probs]}}
            return self.reply(200, body | {"choices": [choice]})

    monkeypatch.setenv("VLLM_API_KEY", KEY)
    url = serve(Handler)

    def run(out="out", retries=0):
        options = {"method": "llm", "template": "list", "shots": 2, "seeds": 1, "test_rows": 40}
        engine = {"retries": retries, "timeout": 0.5, "concurrency": 4}
        table = harness.run("simulated", model=tiny, url=url, engine=engine, out=out, **options)
        return table.iloc[0]

    state.run = run
    return state


@pytest.mark.parametrize("fault", [429, 500, "stall", "die"])
def test_a_transient_fault_is_retried(server, fault):
    server.run("clean")
    server.fault = lambda n: fault if n in (45, 60) else None
    assert server.run(retries=2)["status"] == "ok"
    assert harness.export("out").equals(harness.export("clean"))


@pytest.mark.parametrize("fault", [429, 500, "stall", "die", "no label", "floor", "empty", "cut"])
def test_a_persistent_fault_neither_loses_nor_invents_scores(server, fault):
    server.fault = lambda n: fault if n > 17 else None
    assert server.run(retries=1)["status"] == "failed"
    assert harness.export("out").empty
    assert server.requests <= 17 + 4 * 2
    assert not any(KEY.encode() in f.read_bytes() for f in Path("out").rglob("*") if f.is_file())
    server.fault = lambda n: None
    assert server.run()["status"] == "ok"
    assert server.answered == 40
    server.run("clean")
    assert harness.export("out").equals(harness.export("clean"))


def test_another_model_or_a_missing_key_is_named(server, monkeypatch):
    server.root = "other/model"
    assert "serves other/model, not" in server.run()["note"]
    monkeypatch.delenv("VLLM_API_KEY")
    assert "Put its key in VLLM_API_KEY" in server.run()["note"]
    assert server.requests == 0
