"""A causal model and its tokenizer: messages to token ids, and token ids to bytes."""

import re
from typing import Any

import jinja2
import transformers
from tokenizers.decoders import ByteLevel
from transformers.convert_slow_tokenizer import bytes_to_unicode

from detectors.answer import Messages, message_text
from detectors.devices import pick_device, pick_dtype
from detectors.errors import InputError

_BYTE_OF_GLYPH = {glyph: byte for byte, glyph in bytes_to_unicode().items()}  # type: ignore[no-untyped-call]
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_BREAK = "\U0010fffd"
"""Put inside text that looks like a special token, which is then encoded in two parts and stays text."""


class LocalModel:
    def __init__(self, name: str, device: str = "auto") -> None:
        self.name = name
        self.device = pick_device(device)
        # Hides the bar for loading weights. `disable_progress_bar` would hide the download's too.
        transformers.logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
        try:
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.network: Any = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=pick_dtype(self.device), trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot load the model {name}: {str(error).splitlines()[0]}\n"
                "Name a causal model on the Hugging Face Hub or in a local folder, or a server with --upstream URL"
            ) from None
        self.network.to(self.device).eval()
        self.window: int = getattr(self.network.config.get_text_config(), "max_position_embeddings", 4096)
        ends = self.network.generation_config.eos_token_id
        self.end_tokens = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        added = self.tokenizer.added_tokens_decoder
        self.special_tokens = {token for token, entry in added.items() if entry.special}
        self._added = {token: entry.content for token, entry in added.items()}
        self._looks_special = re.compile("|".join(re.escape(self._added[each]) for each in self.special_tokens) or "$^")
        self._byte_level = isinstance(self.tokenizer.backend_tokenizer.decoder, ByteLevel)

    def encode(self, messages: Messages) -> list[int]:
        turns = [
            {
                "role": "system" if message["role"] == "developer" else message["role"],
                "content": self._looks_special.sub(lambda m: m[0][0] + _BREAK + m[0][1:], message_text(message)),
            }
            for message in messages
        ]
        if self.tokenizer.chat_template:
            try:
                prompt = self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
            except jinja2.TemplateError as error:
                raise InputError(f"the model's chat template refuses these messages: {error}") from None
        else:
            lines = [f"{turn['role']}: {turn['content']}\n" for turn in turns]
            prompt = f"{self.tokenizer.bos_token or ''}{''.join(lines)}assistant:"
        parts = self.tokenizer(prompt.split(_BREAK), add_special_tokens=False, verbose=False)["input_ids"]
        return [token for part in parts for token in part]

    def token_bytes(self, token: int) -> bytes:
        """Unlike decoded text, these are exact for a token that holds part of a character."""
        if token in self._added:
            return str(self._added[token]).encode()
        piece: str = self.tokenizer.convert_ids_to_tokens(token) or ""
        if self._byte_level:
            return bytes(_BYTE_OF_GLYPH[glyph] for glyph in piece)
        byte = _BYTE_TOKEN.fullmatch(piece)
        return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()
