import os
import shutil
import signal
import socket
import sys
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from support import experiment, scores
from test_plugins import OWN_CLASS
from threadpoolctl import threadpool_limits

import harness
from harness import InputError
from harness.process import HelperProcess, IsolatedProcess
from harness.running import queues, scheduler
from harness.running.executors.processes import ProcessExecutor
from harness.running.plan import open_plan

NAMES = ["method", "template", "shots", "seed", "row"]


@pytest.fixture
def sweep(frame, tiny):
    Path("own.jinja").write_text("{{ row.type }} of {{ row.amount | level }}: {{ answer }}\n")
    methods = ["llm", "lightgbm", "dqn", "xgboost:raw+llm-logits"]
    options = {"data": frame, "method": methods, "model": tiny, "dtype": "float32", "shots": 8}
    return options | {
        "template": "own.jinja",
        "seeds": 2,
        "test_rows": 60,
        "set": {"dqn.steps": 20_000},
    }


def assert_same(first, second):
    pd.testing.assert_frame_equal(first[NAMES], second[NAMES])
    np.testing.assert_allclose(first["score"], second["score"], atol=1e-4)


def in_mid_cell(monkeypatch, action):
    """Once, just after a worker has been handed its second job."""
    send, sent = scheduler.Scheduler._send, []

    def watched(self, worker, batch):
        sent.extend([worker] if batch else [])
        send(self, worker, batch)
        if sent.count(worker) == 2 and None not in sent:
            sent.append(None)
            action(worker)

    monkeypatch.setattr(scheduler.Scheduler, "_send", watched)


def test_processes_give_the_local_scores_although_one_dies_and_a_cell_is_split(
    sweep, monkeypatch, capsys
):
    local = scores(out="local", jobs=1, **sweep)
    monkeypatch.setattr(queues, "ROWS_PER_SHARD", 25)
    in_mid_cell(monkeypatch, lambda w: os.kill(*w._kill.__self__._pool._processes, signal.SIGKILL))
    assert_same(scores(out="spread", jobs=2, **sweep), local)
    assert "A worker was lost" in capsys.readouterr().err
    assert list(Path("spread/features").rglob("*.parquet"))


def test_a_split_encoder_is_tuned_once_and_its_weights_come_back(frame, tiny_bert, monkeypatch):
    monkeypatch.setattr(queues, "ROWS_PER_SHARD", 10)
    adopt, sent = harness.store.cache.Cache.adopt, []
    monkeypatch.setattr(
        harness.store.cache.Cache,
        "adopt",
        lambda own, files: sent.extend(files) or adopt(own, files),
    )
    options = {
        "data": frame,
        "method": "encoder",
        "encoder": tiny_bert,
        "shots": 8,
        "test_rows": 40,
    }
    assert scores(jobs=2, out="run", **options)["score"].nunique() == 40
    assert sum(name.endswith("weights.safetensors") for name in sent) == 1
    assert len(list(Path("run/models").rglob("weights.safetensors"))) == 1


def test_workers_get_what_the_folder_holds_and_compute_it_no_more(frame, tiny):
    options = {"data": frame, "model": tiny, "template": "values", "shots": 8, "test_rows": 40}
    first = scores(method="logistic:llm-embedding", out="run", jobs=1, **options)
    stored = set(Path("run/features").rglob("*.parquet"))
    shutil.rmtree("run/cells")
    assert_same(scores(method="logistic:llm-embedding", out="run", jobs=2, **options), first)
    assert stored and set(Path("run/features").rglob("*.parquet")) == stored


def test_by_default_only_much_narrow_work_goes_to_other_processes(frame, monkeypatch):
    threads, start = [], ProcessExecutor.start

    def watched(self, needs, among):
        threads.append(
            (worker := start(self, needs, among))._kill.__self__._environment["OMP_NUM_THREADS"]
        )
        return worker

    monkeypatch.setattr(ProcessExecutor, "start", watched)
    monkeypatch.setattr(scheduler, "cores", lambda: 2)
    options = {"data": frame, "method": "naive-bayes", "shots": [4, 8], "seeds": 2}
    here = scores(out="here", **options)
    assert not threads
    monkeypatch.setattr(scheduler, "_SECONDS_WORTH_PROCESSES", 0)
    assert_same(scores(out="there", **options), here)
    assert threads == ["1", "1"]


def test_an_agent_learns_the_same_on_any_number_of_threads(frame):
    import torch

    before, found = torch.get_num_threads(), []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        options = {"method": "ppo", "shots": 32, "set": {"ppo.steps": 20_000}, "out": f"{threads}"}
        found.append(scores(data=frame, **options))
    torch.set_num_threads(before)
    pd.testing.assert_frame_equal(*found, check_exact=True)


@pytest.mark.parametrize("method", ["logistic", "svm", "mlp"])
def test_a_classifier_learns_the_same_on_any_number_of_threads(method):
    random, found = np.random.default_rng(0), []
    rows = pd.DataFrame(random.normal(size=(9000, 200))).add_prefix("x")
    rows["fraud"] = rows["x0"] + random.normal(size=9000) > 1
    options = {"label": "fraud", "method": method, "shots": "all", "seeds": 1, "jobs": 1}
    for threads in (1, 2):
        with threadpool_limits(threads):
            harness.run(rows, out=f"{threads}", metric="roc_auc", **options)
        found.append(harness.export(f"{threads}")["score"])
    np.testing.assert_allclose(*found, atol=1e-5)


def test_a_helper_keeps_what_it_hosts_however_large():
    with closing(HelperProcess("test")) as helper:
        held = helper.host(list)
        held.append(0)
        held_id = held._object_id
        helper.call(lambda: harness.process._hosted[held_id].append(np.ones(50_000_000)))
        time.sleep(1.1)  # loky looks at its memory once a second
        assert [held.__getattr__("__len__")() for _ in range(3)] == [2] * 3


def test_trees_in_a_process_of_their_own_as_on_macos(frame, monkeypatch):
    options = {"data": frame, "method": "lightgbm"}

    def everything(out):
        played = harness.stream("simulated", periods=2, seeds=1, out=out, **options).summary
        return (
            scores(shots=16, out=out, **options),
            played,
            harness.fit("simulated", **options).predict(frame),
        )

    together = everything("together")
    monkeypatch.setattr(IsolatedProcess, "needed", True)
    for first, second in zip(together, everything("apart"), strict=True):
        pd.testing.assert_frame_equal(first, second)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A head and a second node, on loopback. Each works in a folder that holds nothing."""
    (home := tmp_path / "home").mkdir()
    # Without this file Ray asks the clouds' metadata addresses, even with its statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    cluster_utils = pytest.importorskip("ray.cluster_utils")
    made = cluster_utils.Cluster()

    def add(**options):
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("HOME", str(home))
            # Ray's client server forks for each client, which gRPC's fork handlers can break.
            elsewhere.setenv("GRPC_ENABLE_FORK_SUPPORT", "0")
            elsewhere.chdir(home)
            made.add_node(
                num_cpus=1, node_ip_address="127.0.0.1", object_store_memory=10**8, **options
            )

    with socket.create_server(("127.0.0.1", 0)) as free:
        made.client_port = free.getsockname()[1]
    client = {"ray_client_server_port": made.client_port} if find_spec("grpc") else {}
    add(include_dashboard=False, **client)
    add()
    yield made, add
    made.shutdown()


@pytest.mark.ray
def test_a_ray_cluster_gives_the_local_scores_although_a_node_is_killed(
    cluster, sweep, monkeypatch, capsys
):
    made, add = cluster
    local = scores(out="local", jobs=1, **sweep)
    listening = {
        own.laddr.ip
        for child in psutil.Process().children(recursive=True)
        if child.name() in ("raylet", "gcs_server")
        for own in child.net_connections("tcp")
        if own.status == "LISTEN"
    }
    assert listening and all(address.endswith("127.0.0.1") for address in listening)

    def kill_half_way(self, *given, send=scheduler.Scheduler._send):
        send(self, *given)
        working = sum(bool(batch) for _, batch in self.busy.values())
        if made.worker_nodes and self.needs.multicore and working == 2:  # the other cells are done
            made.remove_node(*made.worker_nodes, allow_graceful=False)

    monkeypatch.setattr(scheduler.Scheduler, "_send", kill_half_way)
    capsys.readouterr()
    assert_same(scores(out="wounded", ray=made.address, **sweep), local)
    assert "A worker was lost" in capsys.readouterr().err

    options = sweep | {"method": "llm", "set": {}, "seeds": 1, "ray": made.address, "out": "gpu"}
    with pytest.raises(InputError, match="has 1 GPUs"):
        harness.run("simulated", engine={"device": "cuda"}, **options)
    add(num_gpus=1)  # declared only: no test machine is sure to have one
    with open_plan(experiment(**options)) as plan:
        import ray

        worker = plan.cluster.start(scheduler.needs_of(plan, next(iter(plan.planned.values()))), 1)
        worker.version().result(60)
        time.sleep(1)
        assert plan.cells[
            0
        ].method.first_engine.where == "cuda" and not ray.available_resources().get("GPU")


@pytest.mark.ray
@pytest.mark.parametrize("as_client", [False, True])
def test_either_kind_of_address_scores_and_names_another_version_of_ray(
    as_client, cluster, frame, monkeypatch
):
    import ray

    made, _ = cluster
    address = made.address
    if as_client:
        pytest.importorskip("grpc")
        address = f"ray://127.0.0.1:{made.client_port}"
    options = {"data": frame, "method": "naive-bayes", "shots": 8}
    assert_same(scores(out="there", ray=address, **options), scores(out="here", **options))

    theirs = ray.__version__
    monkeypatch.setattr(ray, "__version__", "2.0.0")
    with pytest.raises(InputError, match=f"runs Ray {theirs} on Python .*this machine Ray 2.0.0"):
        harness.run("simulated", ray=address, **options)
    assert not ray.is_initialized()


@pytest.mark.ray
def test_a_plugin_runs_on_a_cluster_that_cannot_see_its_files(cluster, frame):
    made, _ = cluster
    Path("own").mkdir()
    Path("own/helper.py").write_text("def squash(x):\n    return x / 2\n")
    Path("own/gap.py").write_text(OWN_CLASS)
    options = {"data": frame, "method": "gap", "shots": 8}
    here = scores(out="here", plugin="own/gap.py", **options)
    shutil.rmtree("own")
    assert_same(scores(out="there", ray=made.address, **options), here)
    del sys.modules["helper"]


@pytest.mark.ray
def test_no_cluster_is_a_message_and_none_is_started(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    pytest.importorskip("ray")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unheard.getsockname()[1]}", "local"):
            with pytest.raises(InputError, match="No Ray cluster answers"):
                harness.run("simulated", method="lightgbm", ray=address)
