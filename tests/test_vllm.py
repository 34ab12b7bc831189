"""Both vLLM backends against our engine. scripts/vllm-cpu runs these where there is no GPU."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import urllib3
from support import HARNESS, SMALL, random_model, real_data, scores

import harness
from benchmarks.cases import single_job
from harness.engines import backends
from harness.engines.vllm import VllmEngine

pytestmark = [
    pytest.mark.vllm,
    pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed"),
]
ENGINE = {"enforce_eager": True, "max_model_len": 2048}


@pytest.fixture(scope="module")
def options():
    try:
        source = {"task": "paysim", "data": real_data("paysim_all_frauds.csv")}
    except pytest.skip.Exception:
        source = {"task": "simulated"}
    grid = {"method": "llm", "template": ["markdown", "text"], "shots": [0, 8], "test_rows": 8}
    labels = {"llm.labels": ["0,1", "above board,fraudulent transfer"]}
    return source | grid | {"split": "stratified", "model": SMALL, "set": labels}


@pytest.fixture(scope="module")
def ours(options, tmp_path_factory):
    return scores(
        backend="transformers", dtype="float32", out=tmp_path_factory.mktemp("ours"), **options
    )


def assert_same(found, ours):
    assert len(found) == 64 and found["row"].equals(ours["row"])
    np.testing.assert_allclose(found["score"], ours["score"], atol=1e-3)


def with_logits_view(options, **backend):
    """The column that a tree gets for its shots, cross-fitted, and for the test rows."""
    cell = {"method": "lightgbm:llm-logits", "template": "markdown", "shots": 4, "set": {}}
    _, job = single_job(**options | backend | cell)
    with job.context.runtime:
        train = job.pipeline.fit_views(job.data, job.context)
        return np.concatenate([train.rows, job.pipeline.transform(job.test)])


@pytest.fixture(scope="module")
def our_logits(options, tmp_path_factory):
    out = tmp_path_factory.mktemp("logits")
    return with_logits_view(options, backend="transformers", dtype="float32", out=out)


def test_offline_logits_view(options, our_logits):
    found = with_logits_view(options, backend="vllm", dtype="float32", engine=ENGINE)
    np.testing.assert_allclose(found, our_logits, atol=1e-3)


def test_offline_engine(options, ours):
    before = set(psutil.Process().children(recursive=True))
    assert_same(scores(backend="vllm", dtype="float32", engine=ENGINE, **options), ours)
    left = set(psutil.Process().children(recursive=True)) - before
    assert all("resource_tracker" in " ".join(child.cmdline()) for child in left)


@pytest.mark.parametrize("workers", [1, 2])
def test_the_mp_executor_starts_scores_and_leaves_nothing_behind(workers, tiny, monkeypatch):
    shutil.copytree(tiny, "model")
    random_model("llama", vocab_size=49152, head_dim=64).save_pretrained("model")  # for two ranks
    options = {"method": "llm", "model": "model", "template": "list", "shots": 2, "test_rows": 8}
    options["dtype"] = "float32"
    expected = scores(backend="transformers", out="ours", **options)

    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "|".join(map(str, range(workers))))
    monkeypatch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
    executor = {"distributed_executor_backend": "mp", "tensor_parallel_size": workers}
    shared_memory = set(Path("/dev/shm").iterdir())
    before = set(psutil.Process().children(recursive=True))
    seen, close = {}, VllmEngine.close

    def look_and_close(engine):
        started = set(psutil.Process().children(recursive=True)) - before
        sockets = [own for child in started for own in child.net_connections("tcp")]
        seen["workers"] = [child for child in started if "Worker" in child.name()]
        seen["addresses"] = {own.laddr.ip for own in sockets if own.status == "LISTEN"}
        close(engine)

    monkeypatch.setattr(VllmEngine, "close", look_and_close)
    found = scores(backend="vllm", engine=ENGINE | executor, out="mp", **options)
    np.testing.assert_allclose(found["score"], expected["score"], atol=1e-3)
    assert len(seen["workers"]) == workers
    assert seen["addresses"] <= {"127.0.0.1"}
    assert not any(worker.is_running() for worker in seen["workers"])
    left = set(Path("/dev/shm").iterdir()) - shared_memory
    assert not [path for path in left if not path.name.startswith("sem.")]


def test_a_value_that_vllm_refuses_is_not_stored(tiny):
    secret = "hf_" + "Zq7vLm29XcRt" * 6  # long enough for pydantic to shorten it
    options = {"method": "llm", "model": tiny, "template": "list", "shots": 0, "seeds": 1}
    engine = {"hf_token": secret, "kv_cache_dtype_skip_layers": secret}
    table = harness.run("simulated", backend="vllm", engine=engine, out="run", **options)
    assert "vLLM did not start" in table["note"][0] and "[hidden]" in table["note"][0]
    assert secret[3:11] not in Path("run/run.json").read_text()


def test_the_default_backend_is_vllm_only_with_cuda_and_a_known_model(monkeypatch):
    from harness.engines.vllm import supports

    monkeypatch.setattr(backends, "best_device", lambda: "cpu")
    assert backends.choose_engine(SMALL, "auto", "float32", None, {}).backend == "transformers"
    monkeypatch.setattr(backends, "best_device", lambda: "cuda")
    assert backends.choose_engine(SMALL, "auto", "float32", None, {}).backend == "vllm"
    assert not supports(["UnheardOfForCausalLM"])


@pytest.fixture
def server(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("VLLM_API_KEY", "test-key")
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", SMALL]
    command += ["--host", "127.0.0.1", "--port", str(port), "--served-model-name", "alias"]
    command += ["--dtype", "float32", "--enforce-eager", "--max-model-len", "2048"]
    private = {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}
    process = psutil.Popen(command, env=os.environ | private)
    url = f"http://127.0.0.1:{port}"

    def kill():
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                member.kill()

    try:
        for _ in range(600):
            assert process.poll() is None
            with suppress(urllib3.exceptions.HTTPError):
                if urllib3.request("GET", f"{url}/health", retries=False).status == 200:
                    break
            time.sleep(0.5)
        yield url, kill
    finally:
        kill()
        process.wait()


def test_server(server, options, ours, our_logits, tiny):
    url, kill = server
    assert_same(scores(backend="server", url=url, **options), ours)
    np.testing.assert_allclose(with_logits_view(options, url=url), our_logits, atol=1e-3)

    one = {"method": "llm", "template": "text", "seeds": 1, "test_rows": 2, "url": url}
    assert f"serves {SMALL}, not" in harness.run("simulated", model=tiny, shots=0, **one)["note"][0]
    assert "room for 2,048" in harness.run("simulated", model=SMALL, shots=40, **one)["note"][0]

    command = ["zero-shot", "simulated", "-t", "list", "--model", SMALL, "--url", url]
    running = subprocess.Popen([*HARNESS, *command, "--engine", "retries=1", "--out", "cut"])
    while not (parts := list(Path("cut").glob("cells/*/scores.parquet"))):
        assert running.poll() is None
        time.sleep(0.1)
    kill()
    assert running.wait(60) == 1
    kept = pd.read_parquet(parts[0])
    assert 0 < len(kept) < 1000 and kept["score"].notna().all()
    assert set(harness.load("cut")["status"]) == {"failed"}
