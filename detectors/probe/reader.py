"""The reader: loads a causal language model, and reads cases in shared batches."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
import transformers

from detectors.devices import pick_device, pick_dtype
from detectors.errors import InputError
from detectors.probe import attention
from detectors.probe.attention import Pass
from detectors.probe.layout import Sheet, Typesetter
from detectors.probe.network import Network
from detectors.probe.packed import pack_weights
from detectors.probe.prompt import Case, Passage, Prompt
from detectors.probe.reading import COPY, Halves, Reading, smooth
from detectors.probe.source import Source, folder_of

WINDOW = 4096
"""Past this, attention costs more than the rest of a small model, and such a model finds things poorly."""
_DEPTH = 5 / 8
_WINDOWS_AHEAD = 4
_CASES_AT_ONCE = 32

_loaded: WeakValueDictionary[tuple[Source, str], "Reader"] = WeakValueDictionary()
_loading = threading.Lock()


class Errand:
    """The reading of one case, or of a prompt ahead of its answer."""

    def __init__(self, sheets: Iterator[tuple[int, Sheet]], size: int, offsets: np.ndarray) -> None:
        """Each sheet comes with the number of its piece, and `size` is the tokens in them all."""
        self._sheets, self._unbegun, self._offsets = sheets, size, offsets
        self._pieces: dict[int, list[Halves]] = {}
        self.current: Pass | None = None
        self._piece = 0
        self.move_on()

    @property
    def left(self) -> int:
        """Tokens still to read, at most."""
        return (self.current.left if self.current else 0) + self._unbegun

    @property
    def reading(self) -> Reading:
        return Reading(self._offsets, *map(np.concatenate, zip(*self._pieces.values(), strict=True)))

    def move_on(self) -> None:
        """Takes the features of a finished sheet, and starts the next."""
        if self.current and self.current.left:
            return
        if self.current and self.current.features:
            new = [np.concatenate(parts) for parts in zip(*self.current.features, strict=True)]
            kept = self._pieces.setdefault(self._piece, new)
            # A claim needs support from one window only, so each token keeps the window that it copies most from.
            better = _copying(new[1]) > _copying(kept[1]) if kept is not new else False
            for target, values in zip(kept, new, strict=True):
                target[better] = values[better]
        self.current = None
        if self._unbegun:
            self._piece, sheet = next(self._sheets)
            self._unbegun -= len(sheet.ids)
            self.current = Pass(sheet)


class Reader:
    def __init__(self, model: Any, tokenizer: Any, window: int = WINDOW) -> None:
        """`model` is what `load_model` gives."""
        depth = model.config.num_hidden_layers
        self.layers = (max(1, depth - max(1, round(depth / 10))), depth)
        self.typesetter = Typesetter(tokenizer, min(window, getattr(model.config, "max_position_embeddings", window)))
        self._on_cpu = model.device.type == "cpu"
        self._network = Network(model, self.layers, cache_bytes=(384 if self._on_cpu else 2048) << 20)
        self._lock = threading.Lock()

    def begin(self, case: Case) -> Errand:
        """The case must have text to judge."""
        pieces, size, offsets = self.typesetter.lay_out(case)
        by_window = ((number, next(sheets)) for number, sheets in cycle(enumerate(pieces)))
        return Errand(by_window, size, offsets)

    def begin_prompt(self, prompt: Prompt) -> Errand:
        """Leaves the prompt's keys and values among the remembered prefixes."""
        windows = self.typesetter.windows(prompt)[:_WINDOWS_AHEAD]
        return Errand(enumerate(windows), sum(len(each.ids) for each in windows), np.empty((0, 2)))

    def step(self, errands: Sequence[Errand]) -> None:
        """Reads one batch, the earliest errands first. After a MemoryError, each errand can go on."""
        with self._lock:
            try:
                self._network.step([each.current for each in errands if each.current], 768 if self._on_cpu else 4096)
            except (MemoryError, RuntimeError) as error:
                if isinstance(error, RuntimeError) and "memory" not in str(error).lower():
                    raise  # only CUDA has a class for running out
                self._network.forget()
                raise MemoryError from None
        for errand in errands:
            errand.move_on()

    def read(self, cases: Iterable[Case]) -> Iterator[Reading]:
        """In order. Cases with the same prompt are quickest side by side."""
        errands = map(self.begin, cases)
        waiting = deque(islice(errands, _CASES_AT_ONCE))
        while waiting:
            while waiting[0].current:
                self.step(waiting)
            yield waiting.popleft().reading
            waiting.extend(islice(errands, 1))

    def forget(self) -> None:
        """Drops the remembered prefixes."""
        with self._lock:
            self._network.forget()


def shared_reader(source: Source, device: str = "auto") -> Reader:
    """One copy serves all who hold it."""
    key = (source, str(pick_device(device)))
    with _loading:
        reader = _loaded.get(key)
        if reader is None:
            reader = _loaded[key] = _open(source, torch.device(key[1]))
        return reader


def load_model(folder: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """The lower layers only, without the output head."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config.num_hidden_layers = depth = max(1, round(config.num_hidden_layers * _DEPTH))
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:depth]
    model = transformers.AutoModel.from_pretrained(
        folder, config=config, dtype=dtype, attn_implementation=attention.NAME, trust_remote_code=False
    )
    if device.type == "cpu" and dtype == torch.bfloat16:
        pack_weights(model)
    return model.to(device).eval()


def _open(source: Source, device: torch.device) -> Reader:
    folder, logs = folder_of(source), transformers.logging
    logs.set_verbosity_error()  # type: ignore[no-untyped-call]  # it would list every weight left out
    logs.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        reader = Reader(load_model(folder, device, pick_dtype(device)), tokenizer)
        _try_out(reader)
    except (MemoryError, torch.OutOfMemoryError):
        raise InputError(f"the reader {source.name} does not fit on {device}; choose a smaller one") from None
    except Exception as error:
        raise InputError(
            f"{source.name} cannot be a reader ({str(error).partition(chr(10))[0][:200] or type(error).__name__}); "
            "choose a causal language model with plain attention, such as one of the Llama, Qwen or Gemma families"
        ) from error
    return reader


def _try_out(reader: Reader) -> None:
    """Warms the kernels. A model that keeps state outside attention reads otherwise from a remembered prompt."""
    case = Case(Prompt((Passage("The ferry leaves at nine, and the crossing takes an hour.", True),)), "It is ten.")
    fresh, again = (next(reader.read([case])).hidden.astype(np.float32) for _ in range(2))
    if not np.linalg.norm(fresh - again) <= 0.05 * np.linalg.norm(fresh):
        raise ValueError("its state cannot be reused between calls")


def _copying(attention: Halves) -> np.ndarray:
    return smooth(attention[:, COPY].mean(axis=(1, 2), dtype=np.float32), 15)
