"""Ring attention: the queries stay, the keys and values go round, and the partial results are merged exactly."""

import torch
from torch import Tensor

from vidbench.attention.mesh import Mesh
from vidbench.attention.providers import Provider


def ring_attention(
    query: Tensor, key: Tensor, value: Tensor, text_tokens: int, own_keys: Provider, other_keys: Provider, mesh: Mesh
) -> Tensor:
    """The text's keys stay at home, so that each query counts them once."""
    ring = mesh.ring
    batch, _, heads, head_size = key.shape
    successor, predecessor = (ring.index + 1) % ring.size, (ring.index - 1) % ring.size
    video_tokens = key.shape[1] - text_tokens
    held = torch.stack([key[:, :video_tokens], value[:, :video_tokens]])
    for hop in range(ring.size):
        is_last = hop == ring.size - 1
        if not is_last:
            # The next block travels while this one is attended to.
            tokens = sum(mesh.ulysses_shares((ring.index - hop - 1) % ring.size))
            incoming = 2 * batch * tokens * heads * head_size
            pending = ring.send(
                held.reshape(-1),
                [held.numel() if peer == successor else 0 for peer in range(ring.size)],
                [incoming if peer == predecessor else 0 for peer in range(ring.size)],
                is_hidden=True,
            )
        if hop == 0:
            part, lse = own_keys.attend_with_lse(query, key, value)
            output = part.float()
        else:
            part, part_lse = other_keys.attend_with_lse(query, held[0], held[1])
            weight = torch.sigmoid(part_lse - lse).transpose(1, 2).unsqueeze(-1)
            output, lse = torch.lerp(output, part.float(), weight), torch.logaddexp(lse, part_lse)
        if not is_last:
            held = ring.arrived(pending).view(2, batch, tokens, heads, head_size)
    return output.to(query.dtype)
