"""The choice of blocks, and both ways of attending to them. Without a GPU, Triton's interpreter runs the kernel."""

import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch

from runner.child_environment import child_environment
from runner.worker.check.findings import relative_error
from runner.worker.check.sparse_probe import Sample, probe_sparse
from vidbench.attention import sparse
from vidbench.attention.providers import sdpa
from vidbench.kernels import block_ranking
from vidbench.kernels import blocks as cutting
from vidbench.kernels.sparse_attention import attend
from vidbench.traits import VideoLayout

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Five blocks of 32, and five tokens over.
LAYOUT = VideoLayout(3, 5, 11)
WAYS = {
    "torch": (lambda *arguments: sparse._attend_plainly(*arguments), torch.float32, 1e-5),
    "triton": (lambda *arguments: attend(*arguments, False), torch.float16, 2e-3),
    "before Hopper": (lambda *arguments: through_pointers(*arguments, False), torch.float16, 2e-3),
    "fp8": (lambda *arguments: attend(*arguments, True), torch.float16, 0.03),
}


def through_pointers(*arguments):
    with patch("vidbench.kernels.sparse_attention.has_tile_copies", lambda _: False):
        return attend(*arguments)


@pytest.fixture
def small_kernel(monkeypatch):
    monkeypatch.setattr(cutting, "_LEAST_BLOCKS", 4)


def states(tokens, dtype=torch.float32, head_size=64):
    """As from a fused projection, with keys and values that share a large mean."""
    torch.manual_seed(0)
    fused = torch.randn(2, tokens, 3, 2, head_size, device=DEVICE)
    fused[:, :, 1:] += torch.randn(2, 1, 2, 2, head_size, device=DEVICE)
    return fused.to(dtype).unbind(2)


def test_the_blocks_of_wan_5b_hold_each_token_once_and_are_compact():
    blocks = cutting.into_blocks(VideoLayout(31, 22, 40), 27_280, 0.25, torch.device("cpu"))
    assert (blocks.size, len(blocks), blocks.kept, blocks.dense_queries) == (128, 214, 54, 0)
    assert blocks.order.sort().values.tolist() == [-1] * 112 + list(range(27_280))
    places = np.stack(np.unravel_index(blocks.order[128:].view(-1, 128).numpy(), (31, 22, 40)))
    assert np.ptp(places, axis=2).max() < 10


@pytest.mark.parametrize("way", WAYS)
def test_keeping_every_block_is_dense_attention(small_kernel, way):
    function, dtype, limit = WAYS[way]
    inputs = states(LAYOUT.tokens, dtype)
    output, _ = function(*inputs, cutting.into_blocks(LAYOUT, LAYOUT.tokens, 1.0, DEVICE), True)
    assert relative_error(output, sdpa(*(one.float() for one in inputs))) < limit


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("text", "comes_last", "corrects"), [(0, False, False), (9, False, True), (40, True, True)])
def test_the_output_is_right_for_the_chosen_blocks_and_the_text_is_dense(small_kernel, way, text, comes_last, corrects):
    (function, dtype, limit), layout = WAYS[way], LAYOUT._replace(comes_last=comes_last)
    inputs = states(tokens := layout.tokens + text, dtype)
    blocks = cutting.into_blocks(layout, tokens, 0.4, DEVICE)
    (output, ranking), sample = function(*inputs, blocks, corrects), Sample(layout, blocks, tokens)
    expected = sample.attend(*(one[1, :, 1] for one in inputs), ranking[3], corrects)
    dense = sdpa(*(one.float() for one in inputs))
    assert relative_error(output[1, sample.rows, 1], expected) < limit < relative_error(output, dense)
    of_the_text = slice(0, text) if comes_last else slice(layout.tokens, None)
    assert relative_error(output[:, of_the_text], dense[:, of_the_text]) < limit


@pytest.mark.parametrize("way", WAYS)
def test_the_data_decides_which_blocks_are_kept(small_kernel, way):
    function, dtype, _ = WAYS[way]
    query, key, value = states(LAYOUT.tokens, dtype)
    blocks = cutting.into_blocks(LAYOUT, LAYOUT.tokens, 0.2, DEVICE)
    rows = blocks.order.view(-1, blocks.size)
    query[0, rows[2], 1] += 1
    key[0, rows[5], 1] += 1
    assert function(query, key, value, blocks, True)[1][1, 2, : blocks.kept].tolist() == [0, 5]


@pytest.mark.parametrize(("count", "dense_keys"), [(6, 0), (32, 1), (37, 3)])
def test_the_ranking_kernel_follows_torchs_weights_and_its_order_of_ties(count, dense_keys):
    class Keeping(cutting.Blocks):
        def settled(self, ranking, weights):
            return ranking, weights

    torch.manual_seed(0)
    blocks = Keeping(torch.arange(count * 32), 32, dense_keys, 0, 2)
    queries, keys = torch.randn(2, 1, count * cutting.PARTS, 16, device=DEVICE) * 2
    queries[:, : cutting.PARTS] = 0
    (ranking, weights), (expected, exact) = (one.rank_blocks(queries, keys, blocks) for one in (block_ranking, cutting))
    assert torch.allclose(weights, exact, rtol=1e-4)
    assert torch.allclose(exact.gather(2, ranking), exact.gather(2, expected), rtol=1e-4)
    assert ranking[0, 0].tolist() == list(range(count))


def test_the_ranking_kernel_names_each_block_once_even_if_the_scores_are_not_numbers():
    means = torch.full((1, 6 * cutting.PARTS, 16), torch.nan, device=DEVICE)
    ranking = block_ranking.rank_blocks(means, means, cutting.Blocks(torch.arange(6 * 32), 32, 1, 0, 2))
    assert ranking[0].sort().values.tolist() == [list(range(6))] * 6


def test_the_probe_fails_a_kernel_that_leaves_out_one_chosen_block(monkeypatch):
    attention, right = sparse.Sparse(0.5, corrects=True, in_fp8=False), sparse._attend_plainly
    attention.layout = LAYOUT

    def share_of_limit():
        [finding] = probe_sparse(attention, lambda: attention.attend(*states(LAYOUT.tokens)), 1e-4)
        return finding.share_of_limit

    def one_short(query, key, value, blocks, corrects):
        return right(query, key, value, cutting.Blocks(**vars(blocks) | {"kept": blocks.kept - 1}), corrects)

    assert share_of_limit() < 1
    monkeypatch.setattr(sparse, "_attend_plainly", one_short)
    assert share_of_limit() > 100


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU compiles them for the other tests")
def test_the_kernels_compile_for_an_h100_and_fit_its_shared_memory(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET")
    printed = subprocess.check_output([sys.executable, "-m", "tests.support.compiling", "fp8"], env=child_environment())
    assert [int(size) <= 232_448 for size in printed.split()] == [True] * 7
