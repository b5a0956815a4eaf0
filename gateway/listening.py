"""The listening socket."""

import socket
import sys
from contextlib import suppress

from detectors.errors import InputError
from gateway.config import Config


def listen(config: Config) -> socket.socket:
    _allow_many_connections()
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        return socket.create_server((config.host, config.port), family=family, backlog=4096)
    except OSError as error:
        problem = str(error.strerror).partition(" (")[0]
        raise InputError(f"cannot listen on {config.listen}: {problem}. Change `listen`, or pass --port") from None


def url_of(sock: socket.socket) -> str:
    host, port = sock.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _allow_many_connections() -> None:
    """Each stream takes two file descriptors, and a shell's usual limit is 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
