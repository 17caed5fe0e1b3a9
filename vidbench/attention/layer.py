"""The attention that every family's processor calls: one provider, spread over the mesh if there is one."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from vidbench.attention.mesh import Mesh
from vidbench.attention.providers import Provider, sdpa
from vidbench.attention.ring import ring_attention
from vidbench.attention.sparse import Sparse
from vidbench.attention.ulysses import Ulysses
from vidbench.errors import KernelNotCalled


class Attention:
    """All tensors are [batch, tokens, heads, head size]."""

    def __init__(self, provider: Provider, mesh: Mesh | None) -> None:
        self.provider, self.mesh = provider, mesh
        self.ulysses = Ulysses()
        self.sparse: Sparse | None = None
        # Only ever set, so that compiled code needs no guard on it.
        self.was_called = self.left_a_masked_call = False

    @property
    def is_sparse(self) -> bool:
        return self.sparse is not None and self.sparse.layout is not None

    @contextmanager
    def must_be_called(self, name: str) -> Iterator[None]:
        self.was_called = False
        yield
        if not self.was_called:
            cause = " This model masks its attention, and no provider takes a mask." if self.left_a_masked_call else ""
            raise KernelNotCalled(f"attention_provider {name} was never called, so the times are not its own.{cause}")

    def with_heads_for(self, query: Tensor, states: Tensor) -> Tensor:
        """Repeats the heads that each serve a group of queries, unless the kernel and the ranks can cope."""
        group, ranks = query.shape[2] // states.shape[2], self.mesh.ulysses.size if self.mesh else 1
        can_cope = self.provider.takes_groups and not states.shape[2] % ranks
        return states if group == 1 or can_cope else states.repeat_interleave(group, 2)

    def over_context(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
        """Attends to keys that every rank holds whole. Most kernels cannot add a bias to the scores, so SDPA does."""
        if bias is not None:
            return sdpa(query, key, value, bias)
        self.was_called = True
        return self.provider.attend(query, key, value)

    def over_video(
        self, query: Tensor, key: Tensor, value: Tensor, text_tokens: int = 0, padding: tuple[int, ...] = ()
    ) -> Tensor:
        """Attends to the video tokens of all ranks.

        In joint attention, `text_tokens` rows follow the video's, and every rank has all of them. `padding` gives, for
        each sample, how many of the last rows no query may see.
        """
        self.was_called = True
        mesh, provider = self.mesh, self.provider
        if self.sparse is not None and self.is_sparse:
            provider = Provider(self.sparse.attend, provider.attend_with_lse)
        own_keys = _skipping(provider, padding) if any(padding) else provider

        def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            if mesh is not None and mesh.ring.size > 1:
                return ring_attention(query, key, value, text_tokens, own_keys, provider, mesh)
            return own_keys.attend(query, key, value)

        if mesh is None or mesh.ulysses.size == 1:
            return attend(query, key, value)
        return self.ulysses.around(attend, [query, key, value], text_tokens, mesh)


def _skipping(provider: Provider, padding: tuple[int, ...]) -> Provider:
    """Cuts the padding off the keys, which needs no mask and so works with every kernel."""

    def batches(query: Tensor, key: Tensor, value: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        ends = [key.shape[1] - rows for rows in padding]
        if len(set(padding)) == 1:
            return [(query, key[:, : ends[0]], value[:, : ends[0]])]
        return [(query[at, None], key[at, None, :end], value[at, None, :end]) for at, end in enumerate(ends)]

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return torch.cat([provider.attend(*batch) for batch in batches(query, key, value)])

    def attend_with_lse(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        results = [provider.attend_with_lse(*batch) for batch in batches(query, key, value)]
        return torch.cat([output for output, _ in results]), torch.cat([lse for _, lse in results])

    return Provider(attend, attend_with_lse)
