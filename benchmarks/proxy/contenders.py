"""Starts each proxy as its own process, and reads what the process has spent."""

import ctypes
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_FLAG = {"score": "risk", "above": 0.5, "action": "flag"}
QUALM_CONFIGS = {
    "qualm-scores": {"audit": {"enabled": False}},
    "qualm-audit": {},
    "qualm-full": {"detectors": [{"path": "builtin:smollm2-360m", "model": "*"}], "policy": {"rules": [_FLAG]}},
    "qualm-held": {
        "audit": {"enabled": False},
        "policy": {"rules": [{"score": "entropy", "above": 9, "action": "block"}]},
    },
}


@dataclass
class Contender:
    name: str
    url: str
    process: psutil.Process
    start_seconds: float
    idle_mb: float = 0
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def forces_logprobs(self) -> bool:
        return self.name in QUALM_CONFIGS

    def cpu_seconds(self) -> float:
        """Of all its threads, to the nanosecond; psutil counts in hundredths of a second."""
        clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock))
        return time.clock_gettime(clock.value)

    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def installed_peers() -> list[str]:
    """LiteLLM from PATH, and Portkey from the package folder that PORTKEY_DIR names."""
    peers = ["litellm"] if shutil.which("litellm") else []
    if "PORTKEY_DIR" in os.environ:
        if {name for name, stats in psutil.net_if_stats().items() if stats.isup} != {"lo"}:
            sys.exit("Portkey listens on every interface. Run this in a network namespace that has only loopback.")
        peers.append("portkey")
    return peers


@contextmanager
def running(name: str, folder: Path, upstream: str = "", /, k: int = 15, **config: object) -> Iterator[Contender]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command, headers = _command(name, folder, port, upstream, {"top_logprobs": k} | config)
    environment = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"}
    began = time.perf_counter()
    with (folder / f"{name}.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
    try:
        while not _answers(port):
            if process.poll() is not None:
                sys.exit(f"{name} did not start:\n{(folder / f'{name}.log').read_text()}")
            time.sleep(0.005)
        contender = Contender(
            name, f"http://127.0.0.1:{port}", psutil.Process(process.pid), time.perf_counter() - began
        )
        contender.idle_mb, contender.headers = contender.megabytes(), {"Authorization": "Bearer key"} | headers
        yield contender
    finally:
        process.kill()
        process.wait()


def _command(name: str, folder: Path, port: int, upstream: str, config: dict) -> tuple[list[str], dict[str, str]]:
    file = folder / f"{name}.yaml"
    if name in ("replay", "pipe"):
        return [sys.executable, "-m", f"benchmarks.proxy.{name}", str(port), upstream], {}
    if name == "portkey":
        server = Path(os.environ["PORTKEY_DIR"], "build", "start-server.js")
        headers = {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{upstream}/v1"}
        return ["node", str(server), f"--port={port}", "--headless"], headers
    if name == "litellm":
        model = {"model": "openai/*", "api_base": f"{upstream}/v1", "api_key": "key"}
        key = f"sk-{secrets.token_hex(32)}"
        settings = {
            "model_list": [{"model_name": "*", "litellm_params": model}],
            "general_settings": {"master_key": key},
        }
        file.write_text(json.dumps(settings))
        command = ["litellm", "--config", str(file), "--host", "127.0.0.1", "--port", str(port)]
        return command, {"Authorization": f"Bearer {key}"}
    config = config | QUALM_CONFIGS[name]
    config["upstream"] = config.get("upstream", {}) | {"base_url": f"{upstream}/v1"}
    config["audit"] = config.get("audit", {}) | {"url": f"sqlite:///{folder}/{name}.db"}
    file.write_text(json.dumps(config))
    return [sys.executable, "-m", "gateway", "serve", "--config", str(file), "--port", str(port)], {}


def _answers(port: int) -> bool:
    try:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            return bool(connection.recv(1))
    except OSError:
        return False
