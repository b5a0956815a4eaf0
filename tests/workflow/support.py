"""A scripted upstream, made-up answer rows, and ways to run the command."""

import json
import math
import random
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from typer.testing import CliRunner

from detectors.errors import InputError
from gateway.cli.main import build_app

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def qualm(*arguments, stdin=None):
    """Runs a command in this process. `.problem` is the message of its InputError, if it raised one."""
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), input=stdin)
    if not isinstance(result.exception, InputError | SystemExit | None):
        raise result.exception
    result.problem = str(result.exception) if isinstance(result.exception, InputError) else None
    return result


def start_qualm(*arguments, **options):
    command = [sys.executable, "-m", "gateway", *map(str, arguments)]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would pass on SIG_IGN
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def completion(text, sure=0.9, k=5, model="tiny"):
    rest = [math.log((1 - sure) * 0.5**rank) for rank in range(1, k)]
    entries = [
        {
            "token": token,
            "logprob": math.log(sure),
            "top_logprobs": [{"token": "x", "logprob": logprob} for logprob in (math.log(sure), *rest)],
        }
        for token in text.replace(" ", "\x01 ").split("\x01")
    ]
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "finish_reason": "stop", "message": message, "logprobs": {"content": entries} if k else None}
    return {"id": "c", "object": "chat.completion", "created": 0, "model": model, "choices": [choice]}


def labelled_rows(count, seed=0, model="tiny"):
    """The less sure an answer is, the more often it is wrong."""
    draw = random.Random(seed)
    for number in range(count):
        sure = draw.uniform(0.4, 0.99)
        yield {
            "id": f"{seed}-{number}",
            "messages": [{"role": "user", "content": f"Who built bridge {seed}-{number}?"}],
            "completion": completion("Ada" + " Byron" * draw.randrange(1, 4), sure, model=model),
            "hallucinated": sure + draw.gauss(0, 0.1) < 0.7,
        }


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@contextmanager
def scripted_upstream(reply):
    """`reply(request)` gives a body or (status, body, headers). The server has `.url`, `.requests` and `.keys`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            server.requests.append(request)
            server.keys.append(self.headers["authorization"])
            result = reply(request)
            status, body, headers = result if isinstance(result, tuple) else (200, result, {})
            data = json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    server = Server(("127.0.0.1", 0), Handler)
    server.url, server.requests, server.keys = f"http://127.0.0.1:{server.server_port}/v1", [], []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def refusal(status, message, **headers):
    return status, {"error": {"message": message}}, {name.replace("_", "-"): each for name, each in headers.items()}
