"""`diagnose-attention`: times the first block's attention in each way that it could be computed."""

from itertools import pairwise
from statistics import median

import torch
from torch import Tensor

from runner import events
from runner.events import AttentionCall, MaskVariant, Stream, VariantTime
from runner.preflight.plan import Plan
from runner.worker.device import Device
from runner.worker.diagnosis.capture import Captured
from runner.worker.diagnosis.variants import Variant, valid_queries, variants
from vidbench.attention.providers import Provider, load_provider

_WARMUP_CALLS = 2
_MIN_CALLS, _MAX_CALLS = 5, 200
# Long enough for a card to come down to the clock that it can hold.
_TIMED_MS = 500


@torch.no_grad()
def diagnose(calls: list[Captured], streams: list[Stream], plan: Plan, device: Device) -> events.Diagnosed:
    providers = {name: load_provider(name, module) for name, module in plan.usable_kernels.items()}
    main = calls[0]
    # Cross-attention is a small part of a step, and of interest only where it has a mask.
    timed = [main, *(call for call in calls[1:] if call.mask_shape)]
    shape = plan.actual.num_frames, plan.actual.height, plan.actual.width
    return events.Diagnosed(
        video_tokens=plan.model.video_tokens(*shape) if streams else None,
        streams=streams,
        calls=[_time_call(call, providers if call is main else {}, device) for call in timed],
    )


def _time_call(call: Captured, providers: dict[str, Provider], device: Device) -> AttentionCall:
    times, expected = [], None
    for variant in variants(call, providers):
        try:
            time, rows = _time_variant(variant, call, expected, device)
            expected = rows if expected is None else expected
        except (RuntimeError, AssertionError) as error:  # Out of memory, or a shape that the kernel does not take.
            time = VariantTime(variant.name, problem=str(error).strip().partition("\n")[0][:200])
        times.append(time)
        device.release_cache()
    batch, queries, heads, head_size = call.query.shape
    is_dense = call.mask_shape is not None and call.mask_shape[-2] > 1
    return AttentionCall(
        batch=batch,
        heads=heads,
        head_size=head_size,
        dtype=str(call.query.dtype).removeprefix("torch."),
        queries=queries,
        keys=call.key.shape[1],
        valid_keys=call.valid_keys.sum(1).tolist(),
        stock=MaskVariant.DENSE if is_dense else MaskVariant.KEY_ONLY if call.mask_shape else MaskVariant.NONE,
        stock_mask_bytes=call.mask_bytes,
        variants=times,
    )


def _time_variant(
    variant: Variant, call: Captured, expected: Tensor | None, device: Device
) -> tuple[VariantTime, Tensor]:
    batches = variant.batches()

    def time_calls(count: int) -> list[float]:
        marks = [device.mark()]
        for _ in range(count):
            for batch in batches:
                variant.attend(*batch)
            marks.append(device.mark())
        device.synchronize()
        return [start.elapsed_time(end) for start, end in pairwise(marks)]

    outputs = [variant.attend(*batch) for batch in batches]
    rows = (
        torch.cat([output.flatten(0, 1) for output in outputs]) if variant.trimmed else outputs[0][valid_queries(call)]
    )
    error = 0.0 if expected is None else ((rows.float() - expected).norm() / expected.norm()).item()
    calls = min(max(round(_TIMED_MS / time_calls(_WARMUP_CALLS)[-1]), _MIN_CALLS), _MAX_CALLS)
    time = VariantTime(
        variant.name,
        ms=median(time_calls(calls)),
        mask_bytes=sum(batch[3].nbytes for batch in batches if len(batch) > 3) or None,
        error=error,
        same_result=variant.exact and error <= max(4 * torch.finfo(rows.dtype).eps, 1e-4),
    )
    return time, rows.float()
