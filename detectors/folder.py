"""Detector folders: JSON and safetensors. They hold only data, so one from a stranger is safe to load."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import safetensors.numpy
from numpy.typing import NDArray

from detectors.card import FORMAT, METHODS, READER_METHODS, Card, Provenance
from detectors.detector import Detector
from detectors.errors import InputError

CARD = "detector.json"
WEIGHTS = "weights.safetensors"
PROVENANCE = "provenance.json"
BUILTIN = Path(__file__).parent / "builtin"
_AGAIN = "copy the folder again or run `qualm train`"

_T = TypeVar("_T")


class _Format(msgspec.Struct):
    format: int


def load_detector(path: str | os.PathLike[str]) -> Detector:
    """The detector in a folder that `qualm train` wrote. `builtin:NAME` names one that ships with Qualm."""
    folder = find_folder(path)
    card = read_card(folder)
    if card.version != _version(card, {name: _read(folder / name) for name in card.files}):
        raise InputError(f"the detector in {folder} has changed since it was trained; {_AGAIN}")
    detector: Detector = import_module(method_module(card.method)).load(card, folder)
    return detector


def method_module(method: str) -> str:
    """The module with the method's `fit(job)` and `load(card, folder)`. The reader's is slow to import."""
    if method in READER_METHODS:
        return "detectors.probe"
    return "detectors.claims" if method == "logprobs" else "detectors.wepr"


def find_folder(path: str | os.PathLike[str]) -> Path:
    name = os.fspath(path)
    if not name.startswith("builtin:"):
        return Path(name).expanduser()
    shipped = {f"builtin:{card.parent.name}": card.parent for card in BUILTIN.glob(f"*/{CARD}")}
    if name not in shipped:
        raise InputError(f"there is no detector {name}; use one of: {', '.join(sorted(shipped))}")
    return shipped[name]


def read_card(path: str | os.PathLike[str]) -> Card:
    file = find_folder(path) / CARD
    if not file.is_file():
        raise InputError(f"{file.parent} is not a detector folder: it has no {CARD}; make one with `qualm train`")
    if (found := _read_json(file, _Format).format) > FORMAT:
        raise InputError(f"{file} has `format` {found}, and this Qualm reads {FORMAT}; upgrade Qualm or train again")
    card = _read_json(file, Card)
    if card.method not in METHODS:
        raise InputError(f"{file}: `method` must be one of {', '.join(METHODS)}; {_AGAIN}")
    if any(Path(name).name != name for name in card.files):
        raise InputError(f"{file}: `files` must name files in the folder itself; {_AGAIN}")
    return card


def read_provenance(path: str | os.PathLike[str]) -> Provenance:
    return _read_json(find_folder(path) / PROVENANCE, Provenance)


def read_tensors(folder: Path) -> dict[str, NDArray[Any]]:
    try:
        return safetensors.numpy.load(_read(folder / WEIGHTS))
    except safetensors.SafetensorError as error:
        raise InputError(f"{folder / WEIGHTS} is damaged ({error}); {_AGAIN}") from error


def write_detector(folder: Path, card: Card, tensors: Mapping[str, NDArray[Any]], files: Mapping[str, bytes]) -> Card:
    """Writes all but the provenance, and returns the card with its version."""
    # safetensors writes an array's memory as it lies, whatever its strides.
    contents = {WEIGHTS: safetensors.numpy.save({name: each.copy("C") for name, each in tensors.items()}), **files}
    card = msgspec.json.decode(msgspec.json.encode(msgspec.structs.replace(card, files=sorted(contents))), type=Card)
    card.version = _version(card, contents)
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    (folder / CARD).write_bytes(msgspec.json.format(msgspec.json.encode(card)) + b"\n")
    return card


def write_provenance(folder: Path, provenance: Provenance) -> None:
    (folder / PROVENANCE).write_bytes(msgspec.json.encode(provenance) + b"\n")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """An empty folder that takes the place of `target` if the block succeeds. Nothing but a detector is replaced."""
    try:
        target = target.expanduser().resolve()
        if target.exists() and (others := _foreign_files(target)):
            raise InputError(f"{target} holds {others[0]}, which is no part of a detector; choose another --out")
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    except OSError as error:
        raise InputError(f"cannot write the detector to {target}: {error.strerror}; choose another --out") from error
    new, old = scratch / "new", scratch / "old"
    try:
        new.mkdir()
        yield new
        if target.exists():
            target.rename(old)
        new.rename(target)
    except OSError as error:
        raise InputError(f"cannot write the detector to {target}: {error}") from error
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(scratch)


def _foreign_files(folder: Path) -> list[str]:
    names = {file.name for file in folder.iterdir()}
    try:
        own = {CARD, PROVENANCE, *read_card(folder).files}
    except InputError:
        # A damaged detector may be trained again, but other programs' files have these names too.
        own = {CARD, PROVENANCE, WEIGHTS} if {CARD, PROVENANCE} <= names else set()
    return sorted(names - own - {".DS_Store"})


def _version(card: Card, contents: Mapping[str, bytes]) -> str:
    reader = (card.reader, card.reader_revision)
    deciding = (card.format, card.method, card.top_logprobs, reader, card.calibration, card.lengths, card.settings)
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    return hashlib.sha256(msgspec.json.encode((deciding, digests), order="sorted")).hexdigest()[:6]


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}; {_AGAIN}") from error


def _read_json(file: Path, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(_read(file).decode("utf-8-sig"), type=kind)
    except ValueError as error:
        raise InputError(f"{file} is damaged ({error}); {_AGAIN}") from error
