"""A forecast for several GPUs: one rank's measured computing, plus its counted traffic at a stated bandwidth."""

from runner.results.store.result import Projection
from runner.results.store.state import RunState


def project(state: RunState, denoise_s: float | None, total_s: float | None) -> Projection | None:
    size_bytes, collectives = state.facts.bytes_per_repeat, state.facts.collectives_per_repeat
    if size_bytes is None or collectives is None or denoise_s is None:
        return None
    steps, bandwidth = state.facts.steps, state.asked.link_bandwidth
    traffic_s = size_bytes / (bandwidth * 1e9)
    if (hidden_bytes := state.facts.hidden_bytes_per_repeat) is None:
        hidden_bytes = size_bytes  # The first release did not count them, and its runs keep their range.
    hidden_s, decode_s = (one / (bandwidth * 1e9) for one in (hidden_bytes, state.facts.decode_bytes_per_repeat))
    most = denoise_s + traffic_s
    least = most - min(denoise_s, hidden_s)
    rest_s = None if total_s is None else total_s - denoise_s + decode_s
    return Projection(
        link_bandwidth=bandwidth,
        bytes_per_step=round(size_bytes / steps),
        collectives_per_step=round(collectives / steps),
        compute_step_ms=1000 * denoise_s / steps,
        communication_step_ms=1000 * traffic_s / steps,
        step_ms=(1000 * least / steps, 1000 * most / steps),
        denoise_s=(least, most),
        total_s=None if rest_s is None else (rest_s + least, rest_s + most),
        decode_traffic_s=decode_s,
    )
