"""The C and C++ examples, as a user runs them."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import transformers

import launchers
import shardc
from shardc._core.toolchain import find_built

ROOT = Path(__file__).parents[3]
VOCABULARY, MAX_LENGTH = 101, 64
TIMEOUT = 5
# "mpi" when `test_the_server_under_mpirun` runs the others again.
TRANSPORT = os.environ.get("SHARDC_TEST_TRANSPORT", "threads")

pytestmark = pytest.mark.cpu_only


def test_the_minimal_program(tmp_path):
    program = tmp_path / "softmax.shard"
    source = ROOT / "examples/mlir/softmax.mlir"
    subprocess.run([find_built("bin/shard-compile"), source, "-o", program], check=True)
    printed = subprocess.check_output([find_built("examples/bin/minimal"), program], text=True)
    numbers = re.fullmatch(r"8 ranks: (.*) \.\.\.\n", printed)[1].split()
    expected = (torch.arange(50257) % 4).float().softmax(0)[:4]
    assert list(map(float, numbers)) == pytest.approx(expected.tolist(), rel=1e-4)


class Server:
    def __init__(self, process):
        self.process = process
        greeting = process.stdout.readline()
        found = re.fullmatch(r"process (\d+) is listening on http://127.0.0.1:(\d+)\n", greeting)
        self.leader, self.port = map(int, found.groups())

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def post(self, body, connection=None):
        with contextlib.nullcontext(connection) if connection else self.connect() as connection:
            connection.request("POST", "/generate", body)
            response = connection.getresponse()
            return response.status, [json.loads(line) for line in response.read().splitlines()]

    def generate(self, tokens, count, connection=None, **fields):
        body = json.dumps({"tokens": tokens, "max_tokens": count, **fields})
        status, lines = self.post(body, connection)
        assert (status, lines[-1]) == (200, {"finish": "length"})
        return [line["token"] for line in lines[:-1]]

    def statistics(self):
        with self.connect() as connection:
            connection.request("GET", "/statistics")
            return json.loads(connection.getresponse().read())

    def open(self, first_bytes):
        client = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        client.sendall(first_bytes)
        return client

    def pids(self):
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text()
        return [int(pid) for pid in children.split()] or [self.leader]

    def resident_kib(self, field="VmRSS"):
        statuses = [Path(f"/proc/{pid}/status") for pid in self.pids()]
        return [int(re.search(rf"{field}:\s*(\d+)", path.read_text())[1]) for path in statuses]


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        n_layer=1,
        n_head=2,
        n_embd=16,
        n_positions=MAX_LENGTH,
        vocab_size=VOCABULARY,
        bos_token_id=None,
        eos_token_id=None,
        initializer_range=0.5,
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture(scope="module")
def command(model, tmp_path_factory):
    try:
        binary = find_built("examples/bin/server")
    except shardc.Error:
        pytest.skip("built without libmicrohttpd")
    folder = tmp_path_factory.mktemp("server")
    model.save_pretrained(folder / "tiny")
    compiled = shardc.compile_language_model(
        folder / "tiny", shardc.Mesh(tp=2), max_batch=4, max_length=MAX_LENGTH
    )
    compiled.save(folder / "tiny.shard")
    return [binary, folder / "tiny.shard", "--weights", folder / "tiny"]


@pytest.fixture
def server(command):
    """Every test that leaves it running also shows that SIGTERM ends all ranks without an error."""
    launcher = [*launchers.MPIRUN, "-n", "2"] if TRANSPORT == "mpi" else []
    arguments = [*launcher, *command, "--port=0", f"--timeout={TIMEOUT}", "--transport", TRANSPORT]
    with subprocess.Popen(
        arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            running = Server(process)
            yield running
            if process.returncode is None:
                os.kill(running.leader, signal.SIGTERM)
                assert process.wait(60) == 0
        finally:
            process.terminate()


@torch.no_grad()
def greedy(model, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def test_clients_share_the_batch_and_get_what_transformers_gives(server, model):
    requests = [(list(range(i, 4 * i + 1)), 12 - i) for i in range(10)]
    with ThreadPoolExecutor(len(requests)) as clients:
        answers = list(clients.map(lambda request: server.generate(*request), requests))
    assert answers == [greedy(model, *request) for request in requests]

    full = list(range(MAX_LENGTH - 2))
    assert server.generate(full, 50) == greedy(model, full, 3)
    draws = [server.generate([1], 12, temperature=2, seed=seed) for seed in (1, 2, 1)]
    assert draws[0] == draws[2] != draws[1]
    assert server.generate([1], 12, temperature=2, top_k=1) == greedy(model, [1], 12)
    assert server.statistics()["finished"] == 15


class TestAFolderWithAnotherEndToken:
    @pytest.fixture
    def command(self, command, model, tmp_path):
        model.save_pretrained(tmp_path)
        settings = {"eos_token_id": greedy(model, [1, 2], 1)[0]}
        (tmp_path / "generation_config.json").write_text(json.dumps(settings))
        return [*command[:-1], tmp_path]

    def test_the_server_stops_there(self, server, model):
        _, lines = server.post(json.dumps({"tokens": [1, 2], "max_tokens": 5}))
        assert lines == [{"token": greedy(model, [1, 2], 1)[0]}, {"finish": "eos"}]


def test_bad_requests_and_clients_that_leave_harm_nothing(server, model):
    expected = greedy(model, [5, 6], 4)
    for body, message in [
        ('{"tokens": [1, 2', "must be a JSON object"),
        (b"\xff\x00", "must be a JSON object"),
        ("", "must be a JSON object"),
        ("[" * 30_000 + "]" * 30_000, "must be a JSON object"),
        ('{"tokens": ' * 5000, "object of numbers and lists of numbers"),
        ("{}", "at least one token"),
        ('{"tokens": 3}', "must be a list"),
        ('{"tokens": [[1, 2]]}', "object of numbers and lists of numbers"),
        ('{"tokens": [1, 2.5]}', "tokens[1] must be an integer"),
        ('{"tokens": [-1]}', "from 0 to 100"),
        ('{"tokens": [101]}', "from 0 to 100"),
        (json.dumps({"tokens": [1] * 65}), "has 65 tokens, but the limit is 64"),
        ('{"tokens": [1], "max_tokens": 0}', "'max_tokens' must be"),
        ('{"tokens": [1], "temperature": 1e300}', "temperature must be finite"),
        ('{"tokens": [1], "temperature": "1"}', "'temperature' must be a number"),
        ('{"tokens": [1], "top_p": 0}', "'top_p' must be above 0"),
        ('{"tokens": [1], "min_p": 2}', "min_p must be from 0 to 1"),
        ('{"tokens": [1], "\\"\\n": 1}', "no field '\"\n'"),
        (" " * (5 << 20), "too large"),
    ]:
        status, [line] = server.post(body)
        assert status == (413 if message == "too large" else 400)
        assert message in line["error"]
        assert server.generate([5, 6], 4) == expected

    for _ in range(12):
        with server.connect() as connection:
            connection.request("POST", "/generate", '{"tokens": [1], "max_tokens": 60}')
            with connection.getresponse() as response:
                assert "token" in json.loads(response.readline())
    assert server.generate([5, 6], 4) == expected


threads_only = pytest.mark.skipif(TRANSPORT == "mpi", reason="only rank 0 speaks HTTP")


def read_until_closed(client):
    received = b""
    with client, contextlib.suppress(ConnectionError):
        while part := client.recv(1 << 16):
            received += part
    return received


def send_until_dropped(client, part, count, pause=0):
    """Returns whether the server closed the connection before it had taken `count` parts."""
    with client:
        try:
            for _ in range(count):
                client.sendall(part)
                time.sleep(pause)
        except ConnectionError:
            return True
    return False


@threads_only
def test_no_request_is_held_in_memory_whatever_its_path(server, model):
    [before] = server.resident_kib("VmHWM")
    mebibyte = b"a" * (1 << 20)
    chunked = b"Transfer-Encoding: chunked\r\n\r\n"
    for start in (b"POST /generate", b"POST /unknown", b"GET /statistics", b"PURGE /"):
        line = start + b" HTTP/1.1\r\nHost: a\r\n"
        for head, part in [
            (line + b"Content-Length: 536870912\r\n\r\n", mebibyte),
            (line + chunked, b"100000\r\n" + mebibyte + b"\r\n"),
            (line + chunked + b"1;", mebibyte),
            (line + chunked + b"0\r\n", b"Trailer: a\r\n" * 90_000),
            (line, b"Header: a\r\n" * 90_000),
            (start, mebibyte),
        ]:
            assert send_until_dropped(server.open(head), part, 512), head
    assert server.resident_kib("VmHWM")[0] - before < 4096

    with server.connect() as connection:
        connection.request("POST", "/unknown", "{}")
        assert connection.getresponse().status == 404
    assert server.post(iter([b" " * 40_000] * 3))[0] == 413
    status, lines = server.post(iter([b'{"tokens": [5, 6],', b'"max_tokens": 1}']))
    assert (status, lines[0]) == (200, {"token": greedy(model, [5, 6], 1)[0]})


SLOW_STARTS = [
    b"",
    b"POST /generate HTTP/1.1\r\nHost: a",
    b"POST /generate HTTP/1.1\r\nHost: a\r\nContent-Length: 9000\r\n\r\n{",
    b"PUT /unknown HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n9000\r\n",
]


@threads_only
class TestWithPatienceForClients:
    @pytest.fixture
    def command(self, command):
        return [*command, "--client-timeout=600"]

    def test_slow_clients_keep_nobody_out(self, server, model):
        """They are more than it keeps open, and would otherwise stay for ten minutes."""
        with contextlib.ExitStack() as stack:
            slow = [stack.enter_context(server.open(SLOW_STARTS[i % 4])) for i in range(800)]
            assert server.generate([5, 6], 4) == greedy(model, [5, 6], 4)
            assert read_until_closed(slow[0]) == b""


@threads_only
class TestWithoutPatienceForClients:
    @pytest.fixture
    def command(self, command):
        return [*command, "--client-timeout=1"]

    def test_a_byte_now_and_then_does_not_keep_a_connection(self, server):
        def drip(start):
            return send_until_dropped(server.open(start), b"a", 600, pause=0.1)

        with ThreadPoolExecutor(4) as clients:
            assert all(clients.map(drip, SLOW_STARTS))

    def test_a_client_that_reads_nothing_is_dropped(self, server):
        request = b"GET /unknown HTTP/1.1\r\nHost: a\r\n\r\n"
        assert send_until_dropped(server.open(b""), request * 1000, 100_000)


@threads_only
class TestWithoutPatienceForAnswers:
    @pytest.fixture
    def command(self, command):
        return [*command, "--answer-timeout=1"]

    def test_an_answer_that_is_overdue_ends_with_an_error(self, server):
        body = json.dumps({"tokens": [1], "max_tokens": 64})
        with contextlib.ExitStack() as stack:
            clients = [stack.enter_context(server.connect()) for _ in range(100)]
            os.kill(server.leader, signal.SIGSTOP)
            for client in clients:
                client.request("POST", "/generate", body)
            os.kill(server.leader, signal.SIGCONT)
            responses = [client.getresponse() for client in clients]
            # Most of them are still in the queue, and their time passes there.
            os.kill(server.leader, signal.SIGSTOP)
            time.sleep(1.2)
            os.kill(server.leader, signal.SIGCONT)
            ends = [json.loads(response.read().splitlines()[-1]) for response in responses]
        assert {"error": "the answer has taken too long"} in ends
        assert all("token" not in end for end in ends)


@threads_only
def test_a_client_that_leaves_cancels_its_request(server):
    body = b'{"tokens": [1], "max_tokens": 64}'
    request = b"POST /generate HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body)
    # All arrive at once, so that most are still waiting or running when their clients leave.
    os.kill(server.leader, signal.SIGSTOP)
    clients = [server.open(request + body) for _ in range(100)]
    os.kill(server.leader, signal.SIGCONT)
    for client in clients:
        with client:
            assert client.recv(12) == b"HTTP/1.1 200"
    for _ in range(600):
        if (statistics := server.statistics())["finished"] == 100:
            break
        time.sleep(0.1)
    assert statistics["free_pages"] == statistics["pages"]
    assert statistics["generated_tokens"] < 100 * 64


def test_ten_thousand_requests_leave_memory_flat(server, model):
    prompts = [list(range(1, length)) for length in range(2, 10)]

    def ask(prompt, expected, count):
        with server.connect() as connection:
            for _ in range(count):
                assert server.generate(prompt, 2, connection) == expected

    def resident_after(count):
        answers = [greedy(model, prompt, 2) for prompt in prompts]
        with ThreadPoolExecutor(8) as clients:
            list(clients.map(ask, prompts, answers, [count // 8] * 8))
        return server.resident_kib()

    warm, later = resident_after(1000), resident_after(10_000)
    print(f"resident KiB: {warm} after 1,000 requests, {later} after 10,000 more")
    # A leak of the smallest allocation, 32 bytes a request, would exceed this.
    assert all(after - before < 300 for before, after in zip(warm, later, strict=True))


def test_an_idle_server_outlasts_the_deadline(server, model):
    time.sleep(TIMEOUT + 1)
    assert server.generate([5, 6], 4) == greedy(model, [5, 6], 4)


def test_a_port_that_is_taken_is_an_error(server, command):
    arguments = [*command, "--port", str(server.port)]
    second = subprocess.run(arguments, capture_output=True, text=True, timeout=60, check=False)
    assert second.returncode == 1
    assert f"cannot listen on 127.0.0.1:{server.port}" in second.stderr


@pytest.mark.skipif(TRANSPORT != "mpi", reason="needs a process for each rank")
def test_a_stalled_rank_ends_the_server(server):
    [follower] = set(server.pids()) - {server.leader}
    os.kill(follower, signal.SIGSTOP)
    _, lines = server.post('{"tokens": [1]}')
    # Timing decides which collective stalls. MPI's own does not say which rank it waits for.
    stalled = "the (broadcast|all_gather) .* (rank 1|a rank) may have stopped"
    assert re.search(stalled, lines[0]["error"])
    assert server.process.wait(60) != 0


@pytest.mark.skipif(TRANSPORT == "mpi", reason="this is that run")
def test_the_server_under_mpirun(tmp_path, command):
    """The clients have to be in mpirun's network namespace."""
    launchers.require_transport("mpi")
    again = [sys.executable, "-m", "pytest", __file__, "-s", "-k", "not minimal"]
    status, output = launchers.run(tmp_path, launchers.isolated(again), SHARDC_TEST_TRANSPORT="mpi")
    print(output)
    assert status == 0
    assert "7 passed" in output
