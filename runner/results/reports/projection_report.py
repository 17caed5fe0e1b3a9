"""A projection in words."""

from runner.results.store.result import Projection
from runner.results.text import byte_size, number


def describe_projection(projection: Projection) -> str:
    least, most = map(number, projection.step_ms)
    return (
        f"Projection: {least} to {most} ms a step, from full overlap to none. That is "
        f"{number(projection.compute_step_ms)} ms of measured computing, and {byte_size(projection.bytes_per_step)} in "
        f"{projection.collectives_per_step} collectives at {projection.link_bandwidth:g} GB/s, without latency. "
        "The plain times are of the computing alone."
    )
