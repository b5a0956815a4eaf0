"""On a CPU, each matrix product first rearranges its weights. Doing that once saves a fifth of the time."""

import torch
from torch import Tensor, nn

_TYPICAL_TOKENS = 256


class _PackedLinear(nn.Module):
    def __init__(self, plain: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(plain.weight.detach(), _TYPICAL_TOKENS)
        self.bias = plain.bias

    def forward(self, states: Tensor) -> Tensor:
        output: Tensor = torch.ops.mkldnn._linear_pointwise(states, self.packed, self.bias, "none", [], "")
        return output


def pack_weights(model: nn.Module) -> None:
    """For a bfloat16 model on an x86 CPU, with the operators that torch's own compiler uses there."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, _PackedLinear(child))
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()  # lets go of the mapped file
