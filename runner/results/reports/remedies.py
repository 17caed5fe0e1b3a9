"""What to try after a failure, going by its kind."""

from runner.faults import Fault
from runner.results.store.result import Cause

_REMEDIES = {
    Fault.SMALL_SHARED_MEMORY: (
        "/dev/shm is too small for NCCL, as a container's is by default. Start it with --shm-size=1g or --ipc=host."
    ),
    Fault.DISK_FULL: "Free some disk space, or move VIDBENCH_HOME or --cache_dir.",
    Fault.DOWNLOAD_CUT: "Run it again: the files that have arrived are kept.",
    Fault.GATED: "Accept the model's terms and run `hf auth login`, or use --weights random.",
    Fault.OFFLINE: "Check the network, give a folder, or use --weights random.",
    Fault.WRONG_DECODE: "Turn its vae options off one at a time, beginning with --vae_dtype stock.",
    Fault.WRONG_OUTPUT: "Turn its options off one at a time. For an approximate kernel or plugin, set --check_limit.",
    Fault.KERNEL_NOT_CALLED: "Does the plugin replace the attention processors? Then use --attention_provider stock.",
    Fault.BAD_KERNEL: "See the kernel's signature in docs/recipes.md.",
    Fault.HANG: "Read the ranks' stacks. If a step or a compile really takes that long, raise --timeout.",
    Fault.SILENT_END: "Look in the log for a stack, and in dmesg for the out-of-memory killer.",
    Fault.PORT_IN_USE: "Give --rdzv_endpoint another port.",
    Fault.NODES_DIFFER: "Give every node the same command, but for --node_rank.",
    Fault.OTHER_NODE: "Look at that node's own output and log.",
    Fault.GRAPH_BREAK: "Try --compile_fullgraph false.",
    Fault.COMPILER: "Try --compile_cache cold, or --compile_mode none and --vae_compile false.",
    Fault.GRAPH_CAPTURE: "Try --cudagraph false.",
    Fault.SERVER: "Check --url, that the server has this model, and VIDBENCH_API_KEY if it wants a key.",
    Fault.SLURM: "The job's own log is in the run's folder, under slurm/. --resume submits what is left again.",
    Fault.NCCL: "Read nccl-rank*.log in the run's folder. --env NCCL_DEBUG=INFO puts more there.",
}


def remedy(cause: Cause) -> str:
    if cause.fault is Fault.OUT_OF_MEMORY:
        return _for_memory(cause)
    if cause.fault in _REMEDIES:
        return _REMEDIES[cause.fault]
    if cause.phase == "download":
        return "--weights random runs without a download."
    return "The log has the traceback. --tiny is a quick way to try other settings."


def _for_memory(cause: Cause) -> str:
    if cause.kind:  # Its message names the settings that could help.
        return "`python -m runner tune --max-memory SIZE` finds the fastest settings that fit."
    if cause.phase == "decode":
        return "Try --vae_tiling, or --scope denoise to leave decoding out."
    return "Try --offload auto, fewer frames, or more GPUs with --ulysses_degree."
