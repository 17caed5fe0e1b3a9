"""The shared decode by itself, also fused. Threads stand in for the ranks, which tests/worker/test_scaling.py has."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
from diffusers import AutoencoderKLWan

from vidbench.attention.mesh import Group
from vidbench.layers.fused_wan_decoder import fuse_wan_decoder
from vidbench.layers.parallel_decoder import across_ranks

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
WAN_2_2 = {"is_residual": True, "patch_size": 2, "in_channels": 12, "out_channels": 12}


def decode_on_threads(vae, latents, ranks):
    # Triton's interpreter runs one kernel at a time.
    turn, barrier, sent = threading.Lock(), threading.Barrier(ranks, timeout=120), {}

    @dataclass(frozen=True)
    class Threads(Group):
        def send(self, flat, send_sizes, receive_sizes, is_hidden=False):
            sent[self.index] = flat.split(send_sizes)
            turn.release()
            barrier.wait()
            received = torch.cat([sent[peer][self.index] for peer in range(ranks)])
            barrier.wait()
            turn.acquire()
            return received

        def arrived(self, pending):
            return pending

    def decode(rank):
        with turn, torch.no_grad():
            own = copy.deepcopy(vae)
            return across_ranks(own, own.decode, Threads("", ranks, rank))(latents).sample

    with ThreadPoolExecutor(ranks) as pool:
        return list(pool.map(decode, range(ranks)))


@pytest.mark.parametrize(
    ("config", "columns", "ranks", "is_fused"), [({}, 11, 4, False), (WAN_2_2, 9, 8, False), (WAN_2_2, 7, 2, True)]
)
def test_every_rank_gets_the_video_of_one(config, columns, ranks, is_fused, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    vae = AutoencoderKLWan(base_dim=4, num_res_blocks=1, **config).eval()
    latents = torch.randn(1, 16, 2, 1, columns, device=DEVICE)
    with torch.no_grad():
        expected = vae.to(DEVICE).decode(latents).sample
    if is_fused:
        fuse_wan_decoder(vae.decoder)
    for video in decode_on_threads(vae.to(DEVICE), latents, ranks):
        torch.testing.assert_close(video, expected, rtol=0, atol=1e-4)
