"""Ring attention: the queries stay, the keys and values go round, and the partial results are merged exactly."""

import torch
from torch import Tensor

from runner.worker.attention.mesh import Mesh, arrived
from runner.worker.attention.providers import Provider


def ring_attention(query: Tensor, key: Tensor, value: Tensor, provider: Provider, mesh: Mesh) -> Tensor:
    ring = mesh.ring
    batch, _, heads, head_size = key.shape
    successor, predecessor = (ring.index + 1) % ring.size, (ring.index - 1) % ring.size
    held = torch.stack([key, value])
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
            )
        part, part_lse = provider.attend_with_lse(query, held[0], held[1])
        if hop == 0:
            output, lse = part.float(), part_lse
        else:
            weight = torch.sigmoid(part_lse - lse).transpose(1, 2).unsqueeze(-1)
            output, lse = torch.lerp(output, part.float(), weight), torch.logaddexp(lse, part_lse)
        if not is_last:
            held = arrived(pending).view(2, batch, tokens, heads, head_size)
    return output.to(query.dtype)
