"""Where a local model runs, and in which number format. Importing this imports torch."""

import torch

from detectors.errors import InputError


def pick_device(name: str = "auto") -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU. Any other name must exist on this machine."""
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.insert(0, "mps")
    if torch.cuda.is_available():
        present[:0] = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name != "auto" and name not in present:
        raise InputError(f"the device `{name}` is not available here; use auto, {', '.join(present)}")
    return torch.device(present[0] if name == "auto" else name)


def pick_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it, else float32. Some models' activations overflow float16."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    elif device.type == "mps":
        native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
