"""Attention by itself: an early, a middle and a late module, each on the input that it really gets.

Later layers blur an error in attention, and the residual stream dilutes it. Here it stands alone.
"""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils._pytree import tree_map_only

from runner.worker.check.findings import Finding
from runner.worker.check.limits import ROUNDING_MARGIN
from runner.worker.diagnosis.capture import ReplacedSdpa
from runner.worker.workload import Stop
from vidbench.attention.mesh import Mesh
from vidbench.families.base import Family
from vidbench.layers.unpacking import is_packed, unpack_linears
from vidbench.pipelines.parts import Pipeline, transformers_of

SAMPLED_ROWS = 256
_VIDEO, _TEXT, _OUTPUT = "hidden_states", "encoder_hidden_states", "output"

# By module: its video and text inputs and its output, on the host.
Observations = dict[str, dict[str, Tensor]]


def modules_to_probe(pipeline: Pipeline, family: Family) -> list[str]:
    """By name, in the order in which they run."""
    transformer = transformers_of(pipeline)[0]
    modules, names = family.video_attentions(transformer), {one: name for name, one in transformer.named_modules()}
    places = sorted({0, len(modules) // 2, len(modules) - 1}) if modules else []
    return [names[modules[place]] for place in places]


@contextmanager
def noting_arguments(pipeline: Pipeline, probed: list[str]) -> Iterator[dict[str, Any]]:
    """Those of the first module's first call, but for the video. Tables and masks are the same in every block."""
    noted: dict[str, Any] = {}

    def note(module: nn.Module, args: Any, kwargs: Any) -> None:
        if not noted:
            noted.update(tree_map_only(Tensor, Tensor.cpu, _by_name(module, args, kwargs) | {_VIDEO: None}))

    with ExitStack() as hooks:
        for name in probed[:1]:
            module = transformers_of(pipeline)[0].get_submodule(name)
            hooks.enter_context(module.register_forward_pre_hook(note, with_kwargs=True))
        yield noted


@torch.no_grad()
def observe(pipeline: Pipeline, probed: list[str], run: Callable[[], object], mesh: Mesh | None) -> Observations:
    """A module that is gone or no longer called, as after a plugin, is left out."""
    seen: Observations = {}
    present = dict(transformers_of(pipeline)[0].named_modules())

    def whole(share: Tensor) -> Tensor:
        return (mesh.gather(share, 1) if mesh else share).to("cpu", copy=True)

    def note_input(name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        given = _by_name(module, args, kwargs)
        if name not in seen and _VIDEO in given:
            text = {} if given.get(_TEXT) is None else {_TEXT: given[_TEXT].to("cpu", copy=True)}
            seen[name] = {_VIDEO: whole(given[_VIDEO])} | text

    def note_output(name: str, module: nn.Module, args: Any, output: Any) -> None:
        if name in seen and _OUTPUT not in seen[name]:
            seen[name][_OUTPUT] = whole(_video_part(output))
        if name == probed[-1]:
            raise Stop

    with ExitStack() as hooks, suppress(Stop):
        for name in filter(present.__contains__, probed):
            # Outside any hooks that a plugin has put there.
            before = present[name].register_forward_pre_hook(partial(note_input, name), with_kwargs=True, prepend=True)
            hooks.enter_context(before)
            hooks.enter_context(present[name].register_forward_hook(partial(note_output, name)))
        run()
    return {name: tensors for name, tensors in seen.items() if _OUTPUT in tensors}


@torch.no_grad()
def judge_attention(
    stock: Pipeline, seen: Observations, arguments: dict[str, Any], limit: float, device: torch.device
) -> Iterator[Finding]:
    """Against the stock module in float32, on a sample of the video's rows."""
    for name, tensors in seen.items():
        given = arguments | {_VIDEO: tensors[_VIDEO]}
        if _TEXT in tensors and given.get(_TEXT) is not None:
            # Rows that were trimmed away are masked.
            given[_TEXT] = pad(tensors[_TEXT], (0, 0, 0, given[_TEXT].shape[1] - tensors[_TEXT].shape[1]))
        given = tree_map_only(Tensor, lambda one: one.to(device), given)
        module = _plain_copy(transformers_of(stock)[0].get_submodule(name)).to(device)
        try:
            with ReplacedSdpa(_attend_sampled_rows):
                rounded = _video_part(module(**given))
                exact = _video_part(module.float()(**tree_map_only(Tensor, _in_float32, given)))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            continue  # A plugin has given it other tokens than stock's tables are for.
        rows = exact[0, :, 0].isfinite().nonzero().flatten()
        if len(rows):
            noise = error_against_spread(rounded[:, rows], exact[:, rows])
            error = error_against_spread(tensors[_OUTPUT].to(device)[:, rows], exact[:, rows])
            yield Finding("attention", error, max(limit, ROUNDING_MARGIN * noise), f"in {name}", noise)


def _plain_copy(module: nn.Module) -> nn.Module:
    """diffusers' packed weights cannot be copied, so the copy shares them until it has unpacked them."""
    shared = {id(layer.weight): layer.weight for layer in module.modules() if is_packed(layer)}
    unpack_linears(duplicate := copy.deepcopy(module, shared))
    return duplicate


def _by_name(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = list(inspect.signature(type(module).forward).parameters)[1:]
    return dict(zip(names, args, strict=False)) | kwargs


def _in_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def _video_part(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return output if isinstance(output, Tensor) else output[0]


def _attend_sampled_rows(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """The other rows are NaN, which marks them wherever the module then moves them."""
    rows = slice(None, None, (query.shape[2] // SAMPLED_ROWS) | 1)
    if mask is not None and mask.shape[2] > 1:
        mask = mask[:, :, rows]
    output = torch.full_like(query, torch.nan)
    output[:, :, rows] = scaled_dot_product_attention(query[:, :, rows], key, value, attn_mask=mask)
    return output


def error_against_spread(values: Tensor, exact: Tensor) -> float:
    """Relative to how the rows differ from each other: what they share comes out right whatever attention does."""
    spread = exact - exact.mean(1, keepdim=True) if exact.shape[1] > 1 else exact
    # Rows that are all alike still differ by their rounding.
    return float((values.float() - exact).norm() / max(spread.norm(), 0.01 * exact.norm(), 1e-30))
