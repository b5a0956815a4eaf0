"""Keeps readings on disk, so that training on the same rows again takes seconds. The gateway never uses it."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.numpy

from detectors.errors import InputError
from detectors.probe.prompt import Case
from detectors.probe.reading import FEATURES_VERSION, Reading
from detectors.probe.source import Source, open_reader

if TYPE_CHECKING:
    from detectors.probe.reader import Reader

MOST_BYTES = 10 << 30

caching_on: ContextVar[str | None] = ContextVar("caching_on", default=None)


@contextmanager
def caching(device: str = "auto") -> Iterator[None]:
    """Within this block, a detector's `find` goes through the cache and reads on `device`."""
    token = caching_on.set(device)
    try:
        yield
    finally:
        caching_on.reset(token)


class Cache:
    def __init__(self, source: Source, device: str = "auto") -> None:
        self._source, self._device = source, device
        self._reader: Reader | None = None
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "qualm")
        self.folder = Path(os.environ.get("QUALM_CACHE_DIR") or home).expanduser() / "readings"

    def __getitem__(self, case: Case) -> Reading:
        try:
            return Reading(**safetensors.numpy.load(self._file(case).read_bytes()))
        except (OSError, safetensors.SafetensorError):
            return next(self._read([case]))

    def fill(self, cases: Sequence[Case]) -> None:
        """Reads the cases that are not there yet. An interrupted run keeps what it has read."""
        from rich.console import Console
        from rich.progress import track

        files = {case: self._file(case) for case in cases}
        missing = sorted(case for case, file in files.items() if not file.exists())
        console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        console.print(f"Reading {len(missing)} answers with {self._source.name}; {len(files) - len(missing)} cached.")
        if not missing:
            return
        self._make_room(set(files.values()))
        readings = track(self._read(missing), "Reading", len(missing), console=console, disable=not console.is_terminal)
        for count, _ in enumerate(readings, 1):
            if not console.is_terminal and count % max(len(missing) // 10, 10) == 0:
                console.print(f"Read {count} of {len(missing)}.")

    def store(self, case: Case, reading: Reading) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # text can be recovered from hidden states
            with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".safetensors", delete=False) as draft:
                draft.write(safetensors.numpy.save({name: each.copy() for name, each in reading._asdict().items()}))
            os.replace(draft.name, self._file(case))
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}; set QUALM_CACHE_DIR") from None

    def _read(self, cases: Sequence[Case]) -> Iterator[Reading]:
        self._reader = self._reader or open_reader(self._source, self._device)
        try:
            for case, reading in zip(cases, self._reader.read(cases), strict=True):
                self.store(case, reading)
                yield reading
        except MemoryError:
            raise InputError(f"{self._source.name} ran out of memory; choose a smaller reader") from None

    def _file(self, case: Case) -> Path:
        key = json.dumps([FEATURES_VERSION, self._source, case.prompt.passages, case.text, case.start])
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"

    def _make_room(self, needed: set[Path]) -> None:
        others = [(file.stat(), file) for file in self.folder.glob("*.safetensors") if file not in needed]
        size = 0
        for status, file in sorted(others, key=lambda each: -each[0].st_mtime):
            size += status.st_size
            if size > MOST_BYTES:
                file.unlink(missing_ok=True)
