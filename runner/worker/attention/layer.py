"""The attention that every family's processor calls: one provider, spread over the mesh if there is one."""

from torch import Tensor

from runner.worker.attention.mesh import Mesh
from runner.worker.attention.providers import Provider
from runner.worker.attention.ring import ring_attention
from runner.worker.attention.ulysses import to_head_shares, to_token_shares


class Attention:
    """All tensors are [batch, tokens, heads, head size]."""

    def __init__(self, provider: Provider, mesh: Mesh | None) -> None:
        self.provider, self.mesh = provider, mesh

    def over_context(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attends to keys that every rank holds whole."""
        return self.provider.attend(query, key, value)

    def over_video(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attends to the video tokens of all ranks."""
        mesh, heads = self.mesh, query.shape[2]
        if mesh is None:
            return self.provider.attend(query, key, value)
        if mesh.ulysses.size > 1:
            query, key, value = to_head_shares([query, key, value], mesh)
        if mesh.ring.size > 1:
            output = ring_attention(query, key, value, self.provider, mesh)
        else:
            output = self.provider.attend(query, key, value)
        return to_token_shares(output, heads, mesh) if mesh.ulysses.size > 1 else output
