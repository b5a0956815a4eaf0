"""A local transformers model that speaks chat completions, for `qualm demo` and `qualm collect`."""

import os
import signal
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.util import find_spec

from detectors.errors import InputError
from gateway.terminal import tell

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


@asynccontextmanager
async def embedded_model(name: str, device: str = "auto") -> AsyncIterator[str]:
    """Loads a model, serves it on a free loopback port, and yields its base URL."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError(
            "the embedded model needs torch and transformers; run `pip install 'qualm-gateway[probe]'`, "
            "or name a server of your own with --upstream URL"
        )
    tell(f"Loading {name}." if os.path.isdir(name) else f"Loading {name}. The first run downloads it.")
    # On a busy machine, torch's threads spin while they wait for one another, and generation takes many times as long.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    with _interruptible():
        from gateway.embedded.model import LocalModel
        from gateway.embedded.server import serving

        model = LocalModel(name, device)
    async with serving(model) as url:
        yield url


@contextmanager
def _interruptible() -> Iterator[None]:
    """asyncio would keep a Ctrl-C waiting until the download is over."""
    is_main = threading.current_thread() is threading.main_thread()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler) if is_main else None
    try:
        yield
    finally:
        if handler is not None:
            signal.signal(signal.SIGINT, handler)
