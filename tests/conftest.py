import os
import sys
import threading
from http.server import ThreadingHTTPServer

import pytest
from support import DISTILBERT, SMALL, random_model

import harness
from harness.methods.registry import LEARNERS, VIEWS
from harness.progress import logger

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # they share the cores
    os.environ["OMP_NUM_THREADS"] = str(max(1, os.cpu_count() // int(workers)))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _restore_global_state(monkeypatch):
    """Registered methods, plugins' folders and the level of the messages last for one test."""
    registries = [(names, dict(names)) for names in (LEARNERS, VIEWS)]
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    logger.setLevel("INFO")
    for names, original in registries:
        names.clear()
        names.update(original)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A two-layer LLaMA with random weights and a real tokenizer, for tests of the plumbing."""
    from transformers import AutoTokenizer

    folder = tmp_path_factory.mktemp("tiny")
    AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder)
    random_model("llama", vocab_size=49152).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A two-layer BERT with random weights and a real tokenizer."""
    import torch
    from transformers import AutoTokenizer, BertConfig, BertModel

    folder = tmp_path_factory.mktemp("tiny-bert")
    AutoTokenizer.from_pretrained(DISTILBERT).save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = BertConfig(num_hidden_layers=2, max_position_embeddings=128, **shape)
    BertModel(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def frame():
    return harness.simulate(2000, fraud_rate=0.1)


@pytest.fixture
def serve():
    """Start a request handler on loopback, and give its address."""
    servers = []

    def start(handler):
        handler.log_message = lambda *_: None
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), handler))
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
