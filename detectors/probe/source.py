"""Finds a reader's files, and says which revision of it they are."""

import hashlib
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from detectors.errors import InputError

if TYPE_CHECKING:
    from detectors.probe.reader import Reader

DEFAULT_READER = "HuggingFaceTB/SmolLM2-360M-Instruct"
_FILES = ["config.json", "*token*", "vocab.*", "merges.txt", "chat_template.*", "model*.safetensors*"]
_EXTRAS = {"torch": "probe", "transformers": "probe", "umap": "umap", "catboost": "catboost", "tabpfn": "tabpfn"}
_SAMPLES, _SAMPLE_BYTES = 64, 1 << 14


class Source(NamedTuple):
    name: str
    """A model on the Hugging Face Hub, or the absolute path of a folder."""
    revision: str
    """A commit on the Hub, or a fingerprint of the folder."""


def require(*modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise InputError(f"{module} is not installed; run `pip install 'qualm-gateway[{_EXTRAS[module]}]'`")


def require_device(device: str) -> None:
    require("torch", "transformers")
    # Read once, as torch is imported. Threads that spin between operations run many times slower on shared cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if device not in ("auto", "cpu"):  # torch takes seconds to import
        from detectors.devices import pick_device

        pick_device(device)


def open_reader(source: Source, device: str = "auto") -> "Reader":
    require_device(device)
    # Imported in the order that transformers asks for, huggingface_hub 2.9 prints errors to standard output.
    from huggingface_hub import snapshot_download  # noqa: F401

    from detectors.probe.reader import shared_reader

    return shared_reader(source, device)


def find_source(name: str | None) -> Source:
    """The reader of that name as it is now, downloaded if need be."""
    require("torch", "transformers")
    name = name or DEFAULT_READER
    folder = Path(name).expanduser().resolve()
    if folder.is_dir():
        return Source(str(folder), _fingerprint(folder))
    return Source(name, _snapshot(name, None).name)


def folder_of(source: Source) -> Path:
    folder = Path(source.name)
    if not folder.is_absolute():
        return _snapshot(*source)
    if _fingerprint(folder) != source.revision:
        raise InputError(
            f"the detector was fitted with another reader than the one now in {folder}; "
            "put that reader back, or run `qualm train` again"
        )
    return folder


def _snapshot(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        weights = try_to_load_from_cache(name, "model.safetensors", revision=revision)
        if isinstance(weights, str) and Path(weights).with_name("tokenizer.json").exists():
            return Path(weights).parent
        return Path(snapshot_download(name, revision=revision, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    except Exception as error:  # the Hub's client passes on the errors of whichever HTTP library it uses
        raise InputError(
            f"cannot get the reader {name}{f' at revision {revision}' if revision else ''} ({type(error).__name__}); "
            "check the name and the network, set HF_TOKEN if the model is gated, or name a folder that holds it"
        ) from error


def _fingerprint(folder: Path) -> str:
    """Samples the files, since hashing gigabytes of weights would slow every start."""
    files = sorted({file for pattern in _FILES for file in folder.glob(pattern) if file.is_file()})
    if not any(file.suffix == ".safetensors" for file in files):
        raise InputError(f"the reader folder {folder} has no model.safetensors; save it there with `save_pretrained`")
    digest = hashlib.sha256()
    for file in files:
        size = file.stat().st_size
        with file.open("rb") as opened:
            for position in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                opened.seek(position)
                digest.update(opened.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]
