"""Whether weights fit, against stand-ins for cards and hosts."""

import shlex

import pytest
from msgspec.structs import replace

from runner.cli.flags import Parser, overrides_from
from runner.cli.run import add_run_flags
from runner.preflight.host_memory import host_memory_bytes
from runner.preflight.planning import preflight
from tests.support.machines import with_gpus
from vidbench.errors import Refusal
from vidbench.settings.presets import load_preset


def plan(preset, flags="", gib=80, cards=1, host_gib=None):
    machine = with_gpus(cards, installed=["flash_attn_interface"], gib=gib)
    overrides = overrides_from(add_run_flags(Parser("", "")).parse(shlex.split(flags)))
    return preflight(load_preset(preset), overrides, replace(machine, host_bytes=host_gib and host_gib * 2**30))


@pytest.mark.parametrize(
    ("preset", "flags", "gib", "message"),
    [
        ("wan_fast", "--memory_limit 24GB", 80, r"take 22\.5 GiB, and a rank has 22\.4 GiB"),
        (
            "wan_14b",
            "--weights random",
            24,
            r"take 27\.1 GiB.*`python -m runner fit --preset wan_14b --weights random`",
        ),
        ("wan_ulysses4", "--placement shared", 40, r"a rank has 10\.0 GiB"),
        ("wan_stock", "", 32, r"needs about 5\d\.\d GiB to decode"),
    ],
)
def test_what_is_sure_not_to_fit_is_refused(preset, flags, gib, message):
    with pytest.raises(Refusal, match=message):
        plan(preset, flags, gib)


def test_what_may_not_fit_gets_a_notice():
    assert ["may run out of memory" in " ".join(plan("wan_stock", gib=gib).notices) for gib in (48, 60)] == [
        True,
        False,
    ]


def test_the_host_must_hold_a_copy_for_every_rank():
    assert plan("wan_ulysses2", cards=4, host_gib=64)
    with pytest.raises(Refusal, match=r"90\.\d GiB of host memory for 4 ranks.* at most 2 ranks.*--weights random"):
        plan("wan_ulysses4", cards=4, host_gib=64)
    assert plan("wan_ulysses4", "--weights random", cards=4, host_gib=8)


def test_with_shard_weights_the_host_holds_the_transformer_once_and_again_for_the_check():
    flags = "--ulysses_degree 4 --shard_weights"
    assert plan("wan_14b", f"{flags} --no-check", cards=4, host_gib=80)
    assert plan("wan_14b", flags, cards=4, host_gib=96)
    with pytest.raises(Refusal, match=r"90\.\d GiB of host memory for 4 ranks.*--no-check"):
        plan("wan_14b", flags, cards=4, host_gib=80)


def test_the_shipped_presets_fit_the_cards_that_they_are_for():
    assert not plan("wan_fast_24gb", "--memory_limit '24 gb'").loads_on_host
    assert plan("wan_a14b").actual.offload_encoders
    assert [plan("wan_a14b", flags).actual.vae_budget for flags in ("", "--vae_tiling")] == ["22GB", ""]
    assert plan("wan_ulysses4", "--placement shared").actual.offload_encoders


def test_weights_that_fit_only_in_fp8_wait_on_the_host():
    flags = "--weights random --quantize fp8 --num_frames 5 --height 256 --width 256"
    assert [plan("wan_14b", flags, gib).loads_on_host for gib in (24, 80)] == [True, False]


def test_a_run_without_encoders_says_what_they_would_add():
    said = [" ".join(plan("wan_stock", f"--weights random {flag}").notices) for flag in ("", "--random_encoders")]
    assert ["would add 10.6 GiB" in notices for notices in said] == [True, False]


@pytest.mark.parametrize(
    ("preset", "flags", "message"),
    [
        ("wan_stock", "--memory_limit 96GB", "has only 80.0 GiB"),
        ("wan_stock", "--memory_limit lots", "such as 24GB"),
        ("wan_stock", "--vae_budget 1GB", "takes at least 4.9 GiB"),
        ("wan_stock", "--vae_budget 9GB --vae_tiling", "would do nothing while vae_tiling is true"),
        ("cogvideox_stock", "--vae_budget 9GB --no-vae-tiling", "is for Wan's VAE"),
        ("wan_stock", "--random_encoders", "would do nothing while weights is pretrained"),
    ],
)
def test_memory_settings_take_effect_or_are_refused(preset, flags, message):
    with pytest.raises(Refusal, match=message):
        plan(preset, flags)


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
def test_a_jobs_own_limit_counts_as_the_hosts_memory(tmp_path, membership, file):
    files = {"proc/self/cgroup": membership, f"sys/fs/cgroup/{file}": "12345\n", "sys/fs/cgroup/memory.max": "max\n"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert host_memory_bytes(tmp_path) == 12345
