"""The usual way to get the reader's features: eager attention, with every map and layer returned."""

import numpy as np
import torch


@torch.inference_mode()
def eager_features(model, sheet, layers):
    """The hidden states after `layers`, and the attention features up to the last of them, as in a `Reading`."""
    ids, first = torch.from_numpy(sheet.ids).to(model.device), sheet.first
    output = model(ids[None], output_attentions=True, output_hidden_states=True, use_cache=False)
    hidden = torch.stack([output.hidden_states[layer][0, first:] for layer in layers], dim=1)
    maps = torch.stack([each[0, :, first:] for each in output.attentions[: layers[-1]]]).float()
    context = torch.from_numpy(np.pad(sheet.context, (0, len(ids) - len(sheet.context)))).to(model.device)
    upcoming = torch.cat([ids[first + 1 :], ids.new_tensor([-1])])
    on_context = maps * context
    kinds = [
        on_context.sum(-1),
        maps[..., len(sheet.context) :].sum(-1),
        (on_context * (upcoming[:, None] == ids)).sum(-1),
        on_context.amax(-1),
    ]
    return hidden.float().cpu().numpy(), torch.stack(kinds).permute(3, 0, 1, 2).cpu().numpy()


def difference(ours, usual):
    """Relative, in the Euclidean norm."""
    return float(np.linalg.norm(ours.astype(np.float32) - usual) / np.linalg.norm(usual))
