"""GPUs, clusters and libraries. Nothing here needs a GPU: stand-ins take its place."""

import copy
import json
import os
import pickle
import sys
import tomllib
import weakref
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from accelerate import dispatch_model
from packaging.requirements import Requirement
from stand_ins import TwoDevices, fake_vllm, on_second, split_in_two  # noqa: F401
from support import collect, experiment, only_used, random_model, scores
from test_engine import assert_exact, engine_for, make_prompts
from torch.profiler import profile

import harness
from benchmarks.cases import load_dataset
from benchmarks.gpu import half_dtype
from harness.engines import backends, devices, kernels, models, onednn, vllm
from harness.engines.local import LocalEngine
from harness.errors import CellError, InputError
from harness.methods.text import fine_tuned as tuned
from harness.methods.text.adapters import LabelLogOdds, add_lora_adapters
from harness.methods.text.pooling import FrozenEncoder, PooledEncoder
from harness.methods.text.schedule import Schedule
from harness.methods.text.training import FineTuner, TrainingSet
from harness.process import HelperProcess
from harness.running.executors import ray_cluster
from harness.running.executors.processes import ProcessExecutor
from harness.running.plan import Plan
from harness.running.scheduler import needs_of

GB = 1 << 30
MPS_ERRORS = [
    "MPS backend out of memory (MPS allocated: 9.00 GiB, max allowed: 9.32 GiB).",
    "Invalid buffer size: 14.41 GiB",
]
PROJECT = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())["project"]


@pytest.fixture(autouse=True)
def _forget_the_device():
    devices.best_device.cache_clear()
    yield
    devices.best_device.cache_clear()


@pytest.fixture
def gpus(monkeypatch):
    """Has torch report GPUs, each as (compute capability, free GB) of 16 GB."""

    def install(*cards):
        answers = {
            "is_available": lambda: bool(cards),
            "device_count": lambda: len(cards),
            "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90", "sm_120", "compute_120"],
            "get_device_name": lambda gpu: "Tesla",
            "get_device_capability": lambda gpu: cards[gpu][0],
            "mem_get_info": lambda gpu: (int(cards[gpu][1] * GB), 16 * GB),
            "empty_cache": lambda: None,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)

    return install


@pytest.fixture
def two_devices(monkeypatch):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # other threads would not see the second device
    monkeypatch.setattr(onednn, "supports", lambda dtype: False)
    with TwoDevices():
        yield
    torch.set_num_threads(threads)


@pytest.fixture
def small(frame, tiny, tiny_bert):
    options = {"data": frame, "model": tiny, "encoder": tiny_bert, "template": "values"}
    return options | {"dtype": "float32", "shots": 8, "seeds": 1, "test_rows": 8, "jobs": 1}


def plan_for(options, cluster=None, **more):
    return Plan(experiment(**options | more), cluster=cluster)


def test_a_library_can_spawn_processes_inside_a_helper():
    def spawn():
        import multiprocessing

        child = multiprocessing.get_context("spawn").Process(target=os.getpid)
        child.start()
        child.join()
        return child.exitcode

    with closing(HelperProcess("test")) as helper:
        assert helper.call(spawn) == 0


# Several GPUs


def test_the_stand_in_devices_refuse_to_mix(two_devices):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2) + torch.ones(2, device="cpu:1")


@pytest.mark.parametrize(("kind", "path"), [("llama", "packed rows"), ("mistral", "plain forward")])
def test_a_model_with_its_head_on_a_second_gpu_scores_exactly(kind, path, two_devices):
    model = random_model(kind, **{"sliding_window": 48} if kind == "mistral" else {})
    engine = LocalEngine(lambda: split_in_two(copy.deepcopy(model)))
    assert path in engine.description
    assert_exact(engine, model, make_prompts(4, labels=((7, 8, 3), (9, 8))))


@pytest.mark.parametrize(
    ("free", "expected"),
    [((8, 8), {"": "cuda:0"}), ((0.01, 8), {"": "cuda:1"}), ((0.01,) * 2, "auto")],
)
def test_a_model_is_split_only_if_no_gpu_holds_it(free, expected, gpus, tiny, monkeypatch):
    model = models.resolve_model(tiny)
    models.load_config(model)
    monkeypatch.setattr(models, "_load_whole", lambda *_, device_map, dtype: device_map)
    gpus(*[((8, 0), size) for size in free])
    assert models.load_weights(model, "float32", "cuda") == expected


class Checkpoints(list):
    """Keeps every checkpoint, and resumes from the first."""

    write = list.append

    def parsed(self, parse):
        return parse(self[0]) if self else None


def lora_tuner(model):
    prompts = make_prompts(6, prefix_length=10)
    labels = np.arange(len(prompts)) % 2
    torch.manual_seed(0)
    network = add_lora_adapters(model, 2, 4)
    odds = LabelLogOdds(network.eval(), prompts[:3])
    assert odds.packs, odds.obstacle
    lesson = TrainingSet(
        network,
        lambda groups: odds([prompts[at] for at in np.concatenate(groups)]),
        np.zeros(len(prompts), np.int64),
        labels,
        (lambda: labels, labels),
    )
    return FineTuner(lesson, Schedule(epochs=2, batch_size=4), "float32", 0)


def test_lora_on_two_gpus_packs_its_rows_and_resumes(two_devices):
    checkpoints = Checkpoints()
    whole = lora_tuner(split_in_two(random_model("llama"))).run(checkpoints, print)
    tuner = lora_tuner(split_in_two(random_model("llama")))
    assert {on_second(weight) for weight in tuner.trained.values()} == {False, True}
    assert checkpoints
    torch.testing.assert_close(tuner.run(checkpoints, print), whole, rtol=0, atol=0)


def test_lora_says_when_rows_cannot_be_packed(small, monkeypatch):
    def refuse(config):
        raise ValueError("it is unusual")

    monkeypatch.setattr("harness.methods.text.adapters.check_config", refuse)
    table = harness.run("simulated", method="llm-lora", **only_used(small) | {"shots": 2})
    assert "one forward pass per row (it is unusual)" in table["note"][0]


def test_a_resumed_fine_tune_in_float16_keeps_its_loss_scale():
    first, second = lora_tuner(random_model("llama")), lora_tuner(random_model("llama"))
    first.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=64)
    second.accelerator.scaler = torch.amp.GradScaler("cpu")
    second._restore(safetensors.torch.load(safetensors.torch.save(first._state())))
    assert second.accelerator.scaler.get_scale() == 64


# Sharing one GPU


@pytest.mark.parametrize(("free", "spare", "share"), [(16, 0, 0.92), (13, 0, 0.75), (13, 4, 0.5)])
def test_vllm_asks_only_for_memory_that_is_free(free, spare, share, gpus):
    gpus(((8, 0), 16), ((8, 0), free), ((8, 0), 0))
    asked = vllm.memory_arguments({"tensor_parallel_size": 2}, spare * GB)
    assert asked == {"gpu_memory_utilization": share}
    assert vllm.memory_arguments({"gpu_memory_utilization": 0.3}, 0) == {}
    with pytest.raises(CellError, match="memory is full"):
        vllm.memory_arguments({"tensor_parallel_size": 3}, 0)


@pytest.mark.usefixtures("fake_vllm")
def test_the_encoder_is_gone_and_the_cache_is_emptied_before_vllm_starts(small, monkeypatch):
    encoders, events = weakref.WeakSet(), []
    build, start = PooledEncoder.__init__, vllm.VllmEngine.__init__

    def tracked(encoder, *given):
        encoders.add(encoder)
        encoder.cycle = [encoder]  # as hooks make, so that only a collection frees it
        build(encoder, *given)

    def watched(*given):
        events.append("vLLM starts")
        start(*given)

    def free_as_on_a_gpu(free=backends.free_memory):
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: True)
            patch.setattr(torch.cuda, "empty_cache", lambda: events.append(len(encoders)))
            free()

    monkeypatch.setattr(PooledEncoder, "__init__", tracked)
    monkeypatch.setattr(vllm.VllmEngine, "__init__", watched)
    monkeypatch.setattr(backends, "free_memory", free_as_on_a_gpu)
    scores(method=["encoder", "llm"], backend="vllm", **small)
    assert events == [0, "vLLM starts"]


@pytest.mark.usefixtures("fake_vllm")
def test_two_loaded_models_take_turns_with_vllm(frame, tiny, monkeypatch):
    options = {"data": frame, "method": "llm", "model": tiny, "shots": 2, "backend": "vllm"}
    first = harness.fit("simulated", **options)
    second = pickle.loads(pickle.dumps(first))
    start, engines = vllm.VllmEngine.__init__, []

    def watched(engine, *arguments):
        assert not any(earlier.alive for earlier in engines)
        engines.append(engine)
        start(engine, *arguments)

    monkeypatch.setattr(vllm.VllmEngine, "__init__", watched)
    for model in (first, first, second, first):
        model.predict(frame[:2], backend="vllm")
    first.close()
    assert len(engines) == 3 and not engines[-1].alive


@pytest.mark.parametrize("fits_beside", [True, False])
def test_vllm_does_not_restart_for_every_encoder(fits_beside, small, request, monkeypatch):
    fake, engines = request.getfixturevalue("fake_vllm"), []
    start, run = vllm.VllmEngine.__init__, FineTuner.run

    def watched(engine, model, dtype, options, spare_bytes):
        engines.append((engine, spare_bytes))
        start(engine, model, dtype, options, spare_bytes)

    def needing_3_gb(*given):
        engine, spare_bytes = engines[-1]
        if not fits_beside and engine.alive and spare_bytes < 3 * GB:
            raise torch.OutOfMemoryError
        return run(*given)

    monkeypatch.setattr(vllm.VllmEngine, "__init__", watched)
    monkeypatch.setattr(FineTuner, "run", needing_3_gb)
    monkeypatch.setattr(backends, "with_peak_memory", lambda work: (work(), 3 * GB))
    method = "logistic:llm-logits+encoder-embedding"
    scores(method=method, backend="vllm", **small | {"seeds": 3})
    assert len(fake.starts) == (1 if fits_beside else 2)


def test_an_engine_that_cannot_leave_room_takes_turns(monkeypatch):
    asked = []

    def start(spec, spare_bytes):
        asked.append(spare_bytes)
        if spare_bytes:
            raise CellError("no room")
        return SimpleNamespace(alive=True, close=lambda: None)

    def work():
        if engines._loaded:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(backends, "_start", start)
    monkeypatch.setattr(backends, "with_peak_memory", lambda work: (work(), GB))
    engines = backends.Engines()
    for _ in range(3):
        engines.get("spec")
        engines.beside(work)
    assert asked == [0, GB, 0, 0]


def test_an_engine_is_freed_for_a_cell_that_does_not_use_it(small, monkeypatch):
    loaded, tune = [], tuned.FineTunedModel._tune

    def watched(reader, context):
        loaded.append(context.engines._loaded)
        return tune(reader, context)

    monkeypatch.setattr(tuned.FineTunedModel, "_tune", watched)
    scores(method=["llm", "encoder"], **small)
    assert loaded == [None]


# vLLM


@pytest.mark.usefixtures("fake_vllm")
def test_each_backend_takes_its_own_options_and_none_goes_unused(small, gpus):
    gpus(((8, 0), 16))
    engine = {"gpu_memory_utilization": 0.8}
    plan = plan_for(small, method=["llm", "logistic:llm-embedding"], engine=engine)
    taken = {
        spec.backend: json.loads(spec.options)
        for cell in plan.cells
        for spec in cell.method.engines
    }
    assert taken == {"vllm": engine, "transformers": {}}

    both = {"llm.backend": ["vllm", "transformers"]}
    plan = plan_for(small, method="llm", set=both, engine=engine | {"batch_tokens": 64})
    taken = [json.loads(cell.method.first_engine.options) for cell in plan.cells]
    assert taken == [engine, {"batch_tokens": 64}]

    for method in ("logistic:llm-embedding", "encoder"):
        with pytest.raises(InputError, match="has the setting 'gpu_memory_utilization'"):
            plan_for(small, method=method, engine=engine)


@pytest.mark.parametrize("how", ["die", "raise"])
def test_after_vllm_fails_the_next_cell_starts_another(how, small, request):
    fake = request.getfixturevalue("fake_vllm")
    fake.fail_once("score", how)
    table = harness.run(
        "simulated", method="llm", backend="vllm", **only_used(small) | {"shots": [0, 2, 4]}
    )
    by_shots = table.drop_duplicates("shots")
    assert by_shots["status"].tolist() == ["failed", "ok", "ok"]
    assert "vLLM stopped" in by_shots["note"].iloc[0]
    assert len(fake.starts) == 2


# Old GPUs and drivers


def test_gpus_older_than_ampere_get_float16(gpus, tiny):
    random_model("gemma2", head_dim=16).config.save_pretrained("gemma")

    def chosen(name, **options):
        return backends.choose_engine(name, "transformers", "auto", None, options).dtype

    gpus(((8, 6), 16), ((7, 5), 16))
    assert chosen(tiny) == chosen(tiny, device="cuda:1") == "float16"
    assert chosen(tiny, device="cuda:0") == "bfloat16"
    assert chosen("gemma") == "float32"
    assert [half_dtype("cuda:0"), half_dtype("cuda:1")] == [torch.bfloat16, torch.float16]


def test_float16_scores_are_close_to_float32():
    model, prompts = random_model("llama"), make_prompts()
    half = engine_for(copy.deepcopy(model).half())
    assert "packed rows)" in half.description
    expected = collect(engine_for(model), prompts)
    np.testing.assert_allclose(collect(half, prompts), expected, atol=0.03)


def test_the_advice_for_a_full_gpu_is_a_dtype_that_it_has(gpus, monkeypatch):
    engines = [engine_for(random_model("llama").to(own)) for own in (torch.float32, torch.float16)]
    gpus(((7, 5), 16))
    monkeypatch.setattr(engines[0].forward, "device", torch.device("cuda:0"))
    full, half = (engine._no_memory_for(make_prompts()[0]) for engine in engines)
    assert "--dtype float16" in full
    assert "--dtype" not in half


@pytest.mark.skipif(sys.platform != "linux", reason="its nvidia-smi is a shell script")
@pytest.mark.parametrize(
    ("cuda", "cards", "cause"),
    [
        ("13.0", [], "Tesla T4, driver 550.54), but torch's CUDA 13.0 does not start"),
        (None, [], "built without CUDA"),
        ("13.0", [((7, 0), 16)], "no kernels for one so old"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_named(cuda, cards, cause, gpus, monkeypatch, caplog):
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4, 550.54'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    gpus(*cards)
    assert devices.best_device() == "cpu"
    assert cause in caplog.text and "models run on the CPU" in caplog.text
    with pytest.raises(InputError, match="This machine has a GPU"):
        devices.check_device("cuda")

    gpus()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices._cuda_problem() is None


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_missing_gpu_is_never_replaced_by_the_cpu(small):
    table = harness.run("simulated", method="llm", engine={"device": "cuda"}, **only_used(small))
    assert table["status"][0] == "failed" and "--engine device=" in table["note"][0]


# Too little memory


@pytest.mark.parametrize("message", MPS_ERRORS)
def test_batches_shrink_on_an_apple_gpu(message, tiny_bert, monkeypatch):
    def holding_three(run, batch):
        if len(batch) > 3:
            raise RuntimeError(message)
        return run(batch)

    model = random_model("llama")
    engine = engine_for(model)
    monkeypatch.setattr(engine, "_log_probs", partial(holding_three, engine._log_probs))
    assert_exact(engine, model, make_prompts(8, longest=90))

    network = PooledEncoder(
        models.load_encoder(models.resolve_model(tiny_bert), "cpu"), "mean", 1, 0
    )
    torch.nn.init.normal_(network.head.weight)
    encoder = FrozenEncoder(network, "float32")
    rows = [tuple(range(100, 100 + length)) for length in range(40, 60)]
    expected = encoder.log_odds(rows)
    monkeypatch.setattr(encoder, "encode", partial(holding_three, encoder.encode))
    np.testing.assert_allclose(encoder.log_odds(rows), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["prefix", "causal", "masked"])
def test_attention_on_an_apple_gpu_never_holds_all_scores(kind, monkeypatch):
    monkeypatch.setattr(kernels, "_SCORES_AT_ONCE", 1 << 15)
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 2, 700, 8)
    bias = torch.randn(1, 1, 700, 700) if kind == "masked" else None
    given = query, key, value, 0.3, bias, kind == "causal"
    with profile(profile_memory=True) as recorded:
        found = kernels.portable_attention(*given)
    assert 0 < max(event.self_cpu_memory_usage for event in recorded.events()) <= 4 << 15
    torch.testing.assert_close(found, kernels.cpu_attention(*given))


@pytest.mark.usefixtures("fake_vllm")
def test_a_cell_asks_for_the_gpus_of_all_its_models(small, gpus):
    def needs(**options):
        plan = plan_for(small, **options)
        return needs_of(plan, next(iter(plan.planned.values())))

    assert ProcessExecutor(4).capacity(needs(method="llm", engine={"device": "cpu"})) == 4
    assert ProcessExecutor(4).capacity(needs(method="llm", engine={"device": "mps"})) == 1
    gpus(((8, 0), 16))
    parallel = {"tensor_parallel_size": 2, "pipeline_parallel_size": 2}
    assert needs(method="logistic:encoder-embedding+llm-logits", engine=parallel).gpus == 4


def offloaded(model, part):
    parts = ["model.embed_tokens", "model.layers", "model.norm", "model.rotary_emb", "lm_head"]
    places = {name: "disk" if name.startswith(part) else "cpu" for name in parts}
    return dispatch_model(copy.deepcopy(model), places, offload_dir="offloaded")


@pytest.mark.parametrize("part", ["lm_head", "model.layers", "model.embed_tokens"])
def test_an_offloaded_model_scores_exactly_and_names_the_memory(part):
    model = random_model("llama")
    engine = LocalEngine(partial(offloaded, model, part))
    assert "too little memory for its weights" in engine.description
    assert_exact(engine, model, make_prompts(4))
    with pytest.raises(CellError, match="too little memory"):
        add_lora_adapters(offloaded(model, part), 2, 4)


def test_an_offloaded_head_still_gives_float32_logits():
    engine = LocalEngine(partial(offloaded, random_model("llama").bfloat16(), "lm_head"))
    logits = engine.forward.logits([(1, 2, 3)], 1)
    assert not torch.equal(logits, logits.bfloat16().float())


def test_no_memory_while_loading_is_not_blamed_on_the_model(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("harness.engines.packed.PackedForward.prepare", full)
    with pytest.raises(CellError, match="too little memory to load the model"):
        engine_for(random_model("llama"))


# Clusters


def cluster_of(*nodes):
    cluster = ray_cluster.RayExecutor.__new__(ray_cluster.RayExecutor)
    cluster._nodes = lambda: nodes
    return cluster


@pytest.mark.usefixtures("fake_vllm")
@pytest.mark.parametrize("driver", ["cuda", "mps", "cpu"])
def test_the_cluster_decides_the_device_whatever_the_driver_has(driver, small, monkeypatch):
    def chosen(*nodes, **options):
        options = small | {"method": ["llm", "encoder"], "dtype": "auto"} | options
        specs = [cell.method.first_engine for cell in plan_for(options, cluster_of(*nodes)).cells]
        assert len({(spec.where, spec.dtype) for spec in specs}) == 1
        return specs[0].backend, specs[0].where, specs[0].dtype

    monkeypatch.setattr(backends, "best_device", lambda: driver)
    cpu = {"CPU": 8}
    new, old = ({"GPU": 1, f"accelerator_type:{name}": 1} for name in ("L4", "T4"))
    on_cpu = "transformers", "cpu", devices.best_dtype("cpu")
    assert chosen(cpu) == chosen(old, engine={"device": "cpu"}) == on_cpu
    assert chosen(cpu, new) == ("vllm", "cuda", "bfloat16")
    assert chosen(new, old) == ("vllm", "cuda", "float16")
    with pytest.raises(InputError, match="Ray chooses each worker's GPU"):
        chosen(new, engine={"device": "cuda:1"})


def test_a_client_address_names_the_extra_that_it_needs(monkeypatch):
    assert Requirement(*PROJECT["optional-dependencies"]["ray"]).extras == {"client"}
    monkeypatch.setattr(ray_cluster, "find_spec", lambda name: name == "ray")
    with pytest.raises(InputError, match=r"needs Ray's client.*\.\[ray\]"):
        ray_cluster.RayExecutor("ray://127.0.0.1:10001", None)


# Libraries


@pytest.mark.parametrize(
    ("name", "too_old"),
    [("pandas", "3.0.1"), ("urllib3", "2.6.2"), ("loky", "3.6.0"), ("kagglehub", "1.0.3")],
)
def test_versions_that_are_known_to_fail_are_excluded(name, too_old):
    (declared,) = (own for own in map(Requirement, PROJECT["dependencies"]) if own.name == name)
    assert too_old not in declared.specifier


def test_every_system_gets_one_xgboost_and_linux_the_one_without_nccl():
    builds = [Requirement(line) for line in PROJECT["dependencies"] if line.startswith("xgboost")]
    for system, name in {"linux": "xgboost-cpu", "darwin": "xgboost", "win32": "xgboost"}.items():
        assert [own.name for own in builds if own.marker.evaluate({"sys_platform": system})] == [
            name
        ]


@pytest.fixture
def kaggle(frame, serve, monkeypatch, tmp_path):
    """A local Kaggle whose every file is `frame`, until it goes down."""
    from kagglesdk import kaggle_env

    state = SimpleNamespace(up=True, asked=[])

    class Kaggle(BaseHTTPRequestHandler):
        def do_POST(self):
            state.asked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            download = "fileName" in state.asked[-1]
            body = frame.to_csv(index=False) if download else '{"currentVersionNumber": 7}'
            self.send_response(200 if state.up else 503)
            self.send_header("Content-Type", "text/csv" if download else "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    monkeypatch.setitem(kaggle_env._env_to_endpoint, kaggle_env.KaggleEnv.PROD, serve(Kaggle))
    monkeypatch.setenv("KAGGLEHUB_CACHE", str(tmp_path))
    monkeypatch.setenv("KAGGLE_USERNAME", "tester")
    monkeypatch.setenv("KAGGLE_KEY", "test-key")
    return state


@pytest.mark.parametrize(("task", "version"), [("paysim", 2), ("creditcard", 3), ("sparkov", 1)])
def test_a_built_in_kaggle_set_is_asked_for_once(task, version, kaggle, frame):
    from harness.data.sources import _from_kaggle
    from harness.data.task import load_task

    source = load_task(task, {}).source
    assert _from_kaggle(source) == _from_kaggle(source)
    assert [asked["datasetVersionNumber"] for asked in kaggle.asked] == [version]


@pytest.mark.parametrize("origin", ["kaggle: someone/payments", "competition: payments"])
def test_any_downloaded_kaggle_set_opens_while_kaggle_is_down(origin, kaggle):
    Path("own.yaml").write_text(f"extends: paysim\nsource: {{{origin}, files: [rows.csv]}}")
    downloaded = load_dataset("own.yaml").record
    kaggle.up = False
    assert load_dataset("own.yaml").record == downloaded
