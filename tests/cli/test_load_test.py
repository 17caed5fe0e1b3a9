"""`load-test`, against a stand-in with faults and against the example server."""

import json
import signal

import pytest
from PIL import Image

from runner import events
from runner.engines.program import free_port
from runner.results.analysis.lookup import find_run
from runner.results.store.service import Served, service_warnings, summarize_service
from tests.support.dashboard import dashboard
from tests.support.journals import stored_run
from tests.support.machines import NO_GPU
from tests.support.program import call, finish, start, wait_until
from tests.support.video_server import WORKLOAD, example_server, serving

KEY = "a-plain-key"


def load_test(capsys, url, *flags):
    status, out, said = call(capsys, "load-test", "--url", url, *WORKLOAD, "--json", *flags)
    return status, [json.loads(line) for line in out.splitlines()], said


def test_the_figures_follow_from_when_each_request_was_due_and_ended():
    served = Served()
    for number in range(101):
        served.apply(events.RequestSent(number, late_s=5, at=1005 + number))
        served.apply(events.RequestEnded(number, seconds=100 + number, polling_s=number / 100, at=1100 + 2 * number))
    served.apply(events.RequestSent(101, 0, at=1200))
    service = summarize_service(served)
    assert (service.latency_s.p50, service.latency_s.p95, service.latency_s.p99) == (150, 195, 199)
    assert (service.videos_per_hour, service.polling_s, service.unfinished) == (3600 * 101 / 300, 1, 1)
    assert [one.partition(" up to")[0] for one in service_warnings(served)] == ["The client sent a request"]


@pytest.mark.parametrize("dialect", ["sglang", "vllm"])
def test_each_fault_is_a_failure_by_its_cause_and_no_post_is_sent_twice(capsys, dialect):
    causes = {
        **{status: f"HTTP {status}" for status in (400, 429, 503, 307)},
        **{"fail": "job failed", "never": "timed out", "no JSON": "bad answer", "cut": "broken video"},
        **dict.fromkeys(("drop the POST", "drop the download"), "dropped connection"),
        **dict.fromkeys(("short", "small"), "wrong shape"),
    }
    with serving(dialect=dialect, faults=enumerate([*causes, "stumble"], 1)) as server:
        status, [result], _ = load_test(capsys, server.url, "--concurrency", 1, "--requests", 15, "--timeout", 4)
    service = result["service"]
    assert service["failures"] == {cause: list(causes.values()).count(cause) for cause in causes.values()}
    assert (status, service["completed"], service["failed"], len(result["repeat_s"]["total"])) == (1, 3, 12, 3)
    assert (len(server.posts), len({post["seed"] for post in server.posts}), server.jobs) == (16, 16, {})
    assert (service["failure_details"]["job failed"], service["server_s"]) == ("CUDA out of memory", 0.02)
    assert service["latency_s"]["p50"] >= 0.02
    assert "There are too few videos for p95 and p99: p95 needs 20." in result["warnings"]


def test_a_server_that_is_not_there_fails_the_run_and_says_so(capsys):
    status, [result], said = load_test(capsys, f"127.0.0.1:{free_port()}", "--concurrency", 1, "--requests", 2)
    assert (status, result["status"], result["service"]["failures"]) == (1, "failed", {"no connection": 2})
    assert (result["service"]["latency_s"]["p50"], "No request succeeded" in said) == (None, True)


def test_arrivals_do_not_wait_for_answers_and_ctrl_c_leaves_a_true_result_and_no_job():
    with serving(faults=dict.fromkeys(range(3, 9), "never")) as server:
        run = start("load-test", "--url", server.url, *WORKLOAD, "--request_rate", 2, "--requests", 8, "--json")
        wait_until(lambda: len(server.posts) == 9 and len(server.jobs) == 6)
        run.send_signal(signal.SIGINT)
        status, [result], _ = finish(run)
    counts = [result["service"][name] for name in ("completed", "failed", "unfinished")]
    assert (status, result["status"], counts, server.jobs) == (130, "cancelled", [2, 0, 6], {})


def test_the_key_goes_only_to_the_server_and_is_never_stored(capsys, monkeypatch, home, tmp_path):
    monkeypatch.setenv("VIDBENCH_API_KEY", f"{KEY}\n")
    Image.new("RGB", (8, 8)).save(picture := tmp_path / "a.png")
    (prompts := tmp_path / "prompts.txt").write_text("one\ntwo")
    with serving() as storage, serving(content_at=f"{storage.url}/stored", faults={2: 401}) as server:
        flags = ["--concurrency", 1, "--requests", 3, "--image", picture, "--prompts", prompts]
        _, [result], said = load_test(capsys, f"{server.url}/v1/", *flags)
    assert (set(server.keys), storage.keys, result["service"]["completed"]) == ({f"Bearer {KEY}"}, [None] * 3, 2)
    assert [post["prompt"] for post in server.posts[1:]] == ["one", "two", "one"]
    post = server.posts[1]
    assert (post["type"], post["size"], post["input_reference"]) == (
        "multipart/form-data",
        "48x32",
        picture.read_bytes(),
    )
    stored = [file.read_bytes() for file in (home / "runs").rglob("*") if file.is_file()]
    assert not any(KEY.encode() in content for content in [*stored, said.encode()])


def test_a_gate_judges_the_baselines_waiting_and_failures_also_beside_another_limit(capsys):
    def measured(**how):
        with serving(**how) as server:
            return load_test(capsys, server.url, "--concurrency", 2, "--requests", 20)[1][0]

    slow, fast, faulty = measured(service_s=0.3), measured(), measured(faults={3: 429})
    between = sum(run["service"]["latency_s"]["p95"] for run in (slow, fast)) / 2
    both = ("--max-p95", between, "--fail-if-slower", 1000)
    status, out, _ = call(capsys, "compare", slow["id"], fast["id"], *both, "--json")
    assert (status, [row["gate"] for row in json.loads(out)["rows"]]) == (3, ["slower", "passed"])
    for limits in (both, both[2:]):
        status, _, said = call(capsys, "compare", faulty["id"], fast["id"], *limits)
        assert (status, said.count("had 1 failed request")) == (1, 1)


def test_a_benchmark_alone_does_not_pass_a_limit_on_waiting(capsys):
    status, _, said = call(capsys, "compare", stored_run("shapes_stock").id, "--max-p95", 60)
    assert (status, "only a load test gives" in said) == (2, True)


async def test_a_sweep_says_which_load_holds_in_the_terminal_the_exports_and_the_dashboard(capsys, tmp_path):
    words = ["--concurrency", "1, 4", "--requests", 20, "--max-p95", "60s", "--output", tmp_path / "sweep.md"]
    benchmark = stored_run("shapes_stock", prompt="a dog")
    with serving(service_s=0.05, faults={30: 429}) as server:
        status, [one, four], said = load_test(capsys, server.url, *words)
    assert (status, 1 < server.most_jobs <= 4) == (0, True)
    assert "within 60 s, is shapes_stock 1 client" in said
    assert "sweep-load.png" in (tmp_path / "sweep.md").read_text()
    [first, second] = json.loads(call(capsys, "compare", one["group"], "--json")[1])["rows"]
    assert (first["latency_p95_s"], second["failed_requests"]) == (one["service"]["latency_s"]["p95"], 1)
    assert second["speedup"] is None
    gates = [(one, "--max-p95", 60), (one, "--max-p95", 0.01), (four, "--max-p95", 60)]
    assert [call(capsys, "compare", run["id"], *limit)[0] for run, *limit in gates] == [0, 3, 1]
    assert find_run("shapes_stock").id == benchmark.id
    for kind in ("html", "csv", "summary"):
        assert "1 client" in call(capsys, "compare", benchmark.id, one["id"], "--format", kind)[1]
    async with dashboard(NO_GPU, (80, 24)) as user:
        await user.press("3")
        await user.sees("of 3 marked")
        await user.find("client")
        await user.press("g")
        await user.sees("The most that holds", "Videos an hour")
        await user.press("enter")
        await user.sees("replay,")
        await user.press(*"." * 10)
        await user.sees("20/20", "videos an hour   1 failed", "s a request")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--url", "http://me:pw@localhost"), "no user or query"),
        (("--url", "ftp://localhost"), "a server's address"),
        (("--url", "localhost:port"), "a server's address"),
        (("--concurrency", 9), "at most --requests"),
        (("--concurrency", "0,5"), "with a point"),
        (("--quantize", "fp8"), "cannot be told quantize"),
        (("--gpus", 63), "has no GPU 63"),
        (("--preset", "wan_i2v"), "Add --image"),
    ],
)
def test_what_cannot_be_asked_is_refused(capsys, flags, message):
    status, _, said = call(capsys, "load-test", "--url=127.0.0.1:1", "--concurrency=1", "--requests=2", *flags)
    assert (status, message in said) == (2, True), said


def test_the_example_server_makes_videos_and_bounds_its_queue(capsys):
    with example_server("--queue", 1) as url:
        _, [alone, crowd], _ = load_test(capsys, url, "--concurrency", "1,4", "--requests", 4)
    assert (alone["service"]["completed"], list(alone["service"]["stages_s"])) == (4, ["encode_file_s"])
    assert alone["service"]["server_s"] < alone["service"]["latency_s"]["p50"]
    assert list(crowd["service"]["failures"]) == ["HTTP 429"]
