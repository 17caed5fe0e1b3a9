"""What to try after a failure, going by its message."""

import re

from runner.results.result import Cause

_OUT_OF_MEMORY = r"out of memory|OutOfMemory|can't allocate memory"
# The first match counts. Each is the phases that it applies to (all, if none), a pattern, and the advice.
_REMEDIES = (
    ((), r"^Out of memory.* Try ", "`python -m runner tune --max-memory SIZE` finds the fastest settings that fit."),
    (
        (),
        r"/dev/shm|shared memory segment|NCCL[\s\S]*No space left",
        "/dev/shm is too small for NCCL, as a container's is by default. Start it with --shm-size=1g or --ipc=host.",
    ),
    (("download",), r"stalled|did not give", "Run it again: the files that have arrived are kept."),
    (("download",), r"", "--weights random runs without a download."),
    (("decode",), _OUT_OF_MEMORY, "Try --vae_tiling, or --scope denoise to leave decoding out."),
    ((), _OUT_OF_MEMORY, "Try --offload model or block, fewer frames, or more GPUs with --ulysses_degree."),
    (("check",), r"^The decode ", "Try --vae_dtype bfloat16, which cannot overflow, or --vae_dtype stock."),
    (
        ("check",),
        r"is off by|NaN or infinity|another shape",
        "Turn its options off one at a time. For an approximate kernel or plugin, set --check_limit.",
    ),
    ((), r"was never called", "Does the plugin replace the attention processors? Then use --attention_provider stock."),
    ((), r"must return|A ring needs", "See the kernel's signature in docs/recipes.md."),
    ((), r"No space left|quota exceeded", "Free some disk space, or move VIDBENCH_HOME or --cache_dir."),
    ((), r"^The run hung", "Read the ranks' stacks. If a step or a compile really takes that long, raise --timeout."),
    ((), r"EADDRINUSE|address already in use", "Give --rdzv_endpoint another port."),
    ((), r"other settings than node 0", "Give every node the same command, but for --node_rank."),
    ((), r"^Node \d", "Look at that node's own output and log."),
    ((), r"ended without a word", "Look in the log for a stack, and in dmesg for the out-of-memory killer."),
    (("load",), r"gated|\b40[13]\b", "Accept the model's terms and run `hf auth login`, or use --weights random."),
    (("load",), r"offline|connect|resolve|not cached", "Check the network, give a folder, or use --weights random."),
    ((), r"Unsupported|graph break", "Try --compile_fullgraph false."),
    (
        (),
        r"Inductor|BackendCompilerFailed|Triton",
        "Try --compile_cache cold, or --compile_mode none and --vae_compile false.",
    ),
    ((), r"stream is capturing|during capture", "Try --cudagraph false."),
    ((), r"NCCL", "Read nccl-rank*.log in the run's folder. --env NCCL_DEBUG=INFO puts more there."),
)


def is_out_of_memory(cause: Cause) -> bool:
    return bool(re.search(_OUT_OF_MEMORY, cause.message, re.IGNORECASE))


def remedy(cause: Cause) -> str:
    for phases, pattern, advice in _REMEDIES:
        if cause.phase in (phases or (cause.phase,)) and re.search(pattern, cause.message, re.IGNORECASE):
            return advice
    return "The log has the traceback. --tiny is a quick way to try other settings."
