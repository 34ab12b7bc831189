"""No credential reaches a run's folder, a table or a report, whatever the option is called."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from stand_ins import fake_vllm  # noqa: F401

import harness
from harness.engines.backends import choose_engine
from harness.engines.options import public_options, recordable_options, redact_message
from harness.errors import CellError, InputError

SECRET = "Zq7vLm29XcRt4Kp8"
NAMED_AS_CREDENTIALS = {"hf_token": SECRET, "API_KEY": SECRET, "password": SECRET}
DISGUISED = {
    "sesame": SECRET,
    "pin": 739184650273,
    "hf_overrides": {"head_dtype": "float32", "open": [{"sesame": SECRET}]},
    "model_loader_extra_config": {"s3": {"secret_access_key": SECRET}},
    "tokenizer": f"https://me:{SECRET}@127.0.0.1/tokenizer",
}
ORDINARY = {
    "tensor_parallel_size": 2,
    "gpu_memory_utilization": 0.8,
    "max_num_batched_tokens": 4096,
    "quantization": "awq",
    "enforce_eager": True,
    "download_dir": "/data/models",
    "hf_overrides": {"rope_parameters": {"rope_type": "yarn", "factor": 4.0}},
}


@pytest.fixture
def vllm(request):
    return request.getfixturevalue("fake_vllm")


@pytest.fixture
def options(frame, tiny):
    frame.to_csv("rows.csv", index=False)
    return {"data": "rows.csv", "model": tiny, "template": "values", "shots": 4}


def run(options, **overrides):
    overrides = {"method": "llm", "seeds": 1, "test_rows": 8, "out": "out/run"} | overrides
    return harness.run("simulated", **options | overrides)


def assert_no_secret(*texts):
    files = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    assert files or texts
    for source, content in [*files.items(), *((text, text.encode()) for text in texts)]:
        for secret in (SECRET[:8], SECRET[8:], str(DISGUISED["pin"])):
            assert secret.encode() not in content, source


def test_only_options_known_to_be_harmless_are_recordable():
    assert (
        recordable_options(ORDINARY | NAMED_AS_CREDENTIALS | {"trust_remote_code": True})
        == ORDINARY
    )
    assert recordable_options(DISGUISED) == {}


def test_keys_ignore_credentials_and_follow_everything_else(tiny, vllm):
    def key(options):
        return choose_engine(tiny, "vllm", "float32", None, options).identity()[-1]

    trusting = ORDINARY | {"trust_remote_code": True}
    assert key(trusting) == json.dumps(trusting, sort_keys=True)  # the key of stored runs
    assert key(ORDINARY | NAMED_AS_CREDENTIALS) == key(ORDINARY)
    assert key({"extra": {"token": "old", "size": 1}}) == key(
        {"extra": {"token": "new", "size": 1}}
    )
    unknown = [{"hf_overrides": {"num_key_value_heads": count}} for count in (1, 2)]
    assert key(unknown[0]) != key(unknown[1])
    assert public_options(unknown[0]) != public_options(unknown[1])


def test_a_digest_is_no_plain_hash_that_a_table_could_look_up():
    digest = public_options({"sesame": "open"})["sesame"].removeprefix("digest-")
    for text in ("open", '"open"'):
        assert digest not in hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(
    ("value", "message", "expected"),
    [
        (SECRET, f"bad {SECRET.lower()} at 0.8", "bad [hidden] at 0.8"),
        (
            SECRET * 4,
            f"input_value='{SECRET[:9]}...{SECRET[5:]}'",
            "input_value='[hidden]...[hidden]'",
        ),
        ("x", "max is 'x'", "max is '[hidden]'"),
        ("a\nb", r"got 'a\nb'", "got '[hidden]'"),
    ],
)
def test_a_message_loses_private_values_however_it_quotes_them(value, message, expected):
    assert (
        redact_message(message, {"sesame": {"in": [value]}, "gpu_memory_utilization": 0.8})
        == expected
    )


def test_a_run_and_its_report_hold_no_credential(options, vllm, capsys):
    engine = NAMED_AS_CREDENTIALS | DISGUISED | {"max_num_seqs": 8}
    arguments = {"backend": "vllm", "engine": engine, "method": ["llm", "logistic:llm-logits"]}
    table = run(options, **arguments)
    assert not table.attrs["failed"] and "max_num_seqs=8" in table["variant"][0]
    assert engine.items() <= vllm.starts[0].items()
    assert harness.write_report("out/run").is_relative_to("out")
    assert_no_secret(table.to_csv(), harness.export("out/run").to_csv(), capsys.readouterr().err)

    run(options, **arguments | {"engine": engine | {"hf_token": "renewed"}})
    assert len(vllm.starts) == 1
    run(options, **arguments | {"engine": engine | {"sesame": "another"}})
    assert len(vllm.starts) == 2
    assert harness.load("out/run").query("method == 'llm'")["variant"].nunique() == 2


@pytest.mark.parametrize("step", ["start", "score"])
def test_a_failure_that_quotes_the_options_is_stored_without_them(step, options, vllm):
    vllm.fail_once(step)
    table = run(options, backend="vllm", engine=NAMED_AS_CREDENTIALS | DISGUISED)
    assert f"Cannot {step} with" in table["note"][0] and "[hidden]" in table["note"][0]
    assert_no_secret(table.to_csv())


def test_a_saved_model_holds_no_credential(options, vllm):
    arguments = options | {"backend": "vllm", "engine": NAMED_AS_CREDENTIALS | DISGUISED}
    vllm.fail_once("start")
    with pytest.raises(CellError) as failure:
        harness.fit("simulated", method="llm", **arguments)
    harness.fit("simulated", method="llm", **arguments).save("out/model")
    assert_no_secret(str(failure.value))


@pytest.mark.parametrize("form", ["me:{}@127.0.0.1", "127.0.0.1/v1?key={}", "127.0.0.1/#{}"])
def test_an_address_with_a_credential_is_refused_unquoted(form, options):
    with pytest.raises(InputError, match="Put a key in VLLM_API_KEY") as refusal:
        run(options, url=f"http://{form.format(SECRET)}")
    assert_no_secret(str(refusal.value))


def test_a_key_in_the_path_reaches_the_server_and_nothing_else(options, serve, tiny):
    requested_paths = []

    class Gateway(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_response(404)
            self.end_headers()
            self.wfile.write(f"No route for {self.path}".encode())

    address = serve(Gateway)
    table = run(options, url=f"{address}/proxy/{SECRET}/v1")
    assert requested_paths == [f"/proxy/{SECRET}/v1/models"]
    assert "No route for /proxy/[hidden]" in table["note"][0]
    identity = choose_engine(tiny, "auto", "auto", f"{address}/{SECRET}", {}).identity()
    assert_no_secret(table.to_csv(), str(identity))
    assert (
        f"{address}/proxy/8000"
        in choose_engine(tiny, "auto", "auto", f"{address}/proxy/8000", {}).identity()
    )
