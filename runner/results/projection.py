"""A forecast for several GPUs: one rank's measured computing, plus its counted traffic at a stated bandwidth."""

from runner.results.result import Projection
from runner.results.state import RunState
from runner.results.text import byte_size, number


def project(state: RunState, denoise_s: float | None, total_s: float | None) -> Projection | None:
    if "bytes_per_repeat" not in state.effective or denoise_s is None:
        return None
    steps, bandwidth = state.settings["num_inference_steps"], state.settings["link_bandwidth"]
    traffic_s = state.effective["bytes_per_repeat"] / (bandwidth * 1e9)
    least, most = max(denoise_s, traffic_s), denoise_s + traffic_s
    return Projection(
        link_bandwidth=bandwidth,
        bytes_per_step=round(state.effective["bytes_per_repeat"] / steps),
        collectives_per_step=round(state.effective["collectives_per_repeat"] / steps),
        compute_step_ms=1000 * denoise_s / steps,
        communication_step_ms=1000 * traffic_s / steps,
        step_ms=(1000 * least / steps, 1000 * most / steps),
        denoise_s=(least, most),
        total_s=None if total_s is None else (total_s - denoise_s + least, total_s - denoise_s + most),
    )


def describe_projection(projection: Projection) -> str:
    least, most = map(number, projection.step_ms)
    return (
        f"Projection: {least} to {most} ms a step, from full overlap to none. That is "
        f"{number(projection.compute_step_ms)} ms of measured computing, and {byte_size(projection.bytes_per_step)} in "
        f"{projection.collectives_per_step} collectives at {projection.link_bandwidth:g} GB/s, without latency. "
        "The plain times are of the computing alone."
    )
