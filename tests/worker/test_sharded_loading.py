"""With `shard_weights` a rank reads a checkpoint one block at a time."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from runner.worker.loading import load_pipeline
from tests.support.group import plan_on_checkpoint
from tests.support.machines import NO_GPU
from tests.support.program import finish
from tests.support.sharding import save_large_checkpoint, shares_of, start_sharded
from vidbench.pipelines.parts import fingerprint, transformers_of
from vidbench.pipelines.unread import read_weights

CPU = torch.device("cpu")


def loaded(folder, without_blocks):
    plan = plan_on_checkpoint(NO_GPU, folder, {"dtype": "bfloat16"})
    return load_pipeline(plan.actual, plan.model, CPU, on_host=True, without_blocks=without_blocks)


def tensors_in(pipeline):
    return [dict([*one.named_parameters(), *one.named_buffers()]) for one in transformers_of(pipeline)]


def test_no_rank_holds_much_more_than_its_share_though_the_weights_are_cast_and_fused(tmp_path):
    parameters = save_large_checkpoint(tmp_path / "checkpoint")
    flags = ("--device=cpu", "--dtype=bfloat16", "--fuse_qkv", "--no-check")
    small = ("--height=32", "--width=32", "--num_inference_steps=1", '--pipeline_args={"max_sequence_length": 16}')
    status, _, errors = finish(start_sharded(tmp_path / "checkpoint", tmp_path, *flags, *small))
    assert status == 0, errors
    for shares in shares_of(tmp_path, whole_bytes=2 * parameters):
        assert 0.25 < shares["weights"] < 0.3
        # The process's own figures include the other models and what Python allocates. A block is 3.3%.
        assert 0.25 < shares["host"] < 0.35
        assert shares["host_peak"] < 0.42


@pytest.mark.parametrize(
    "name", ["a14b", "variant", "vace", "cogvideox", "ltx", "hunyuan", "hunyuan1", "ltx2", "h3", "cosmos3", "helios"]
)
def test_weights_that_are_read_late_are_those_that_diffusers_loads(checkpoint, name):
    stock, late = loaded(checkpoint(name), False), loaded(checkpoint(name), True)
    assert fingerprint(late) == fingerprint(stock)
    for transformer in transformers_of(late):
        assert any(weight.is_meta for weight in transformer.parameters())
        read_weights(transformer, CPU)
    torch.testing.assert_close(tensors_in(late), tensors_in(stock), rtol=0, atol=0)


def test_a_pickled_checkpoint_is_loaded_whole(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("wan"), tmp_path / "wan")
    [file] = (folder / "transformer").glob("*.safetensors")
    torch.save(load_file(file), file.with_suffix(".bin"))
    file.unlink()
    torch.testing.assert_close(tensors_in(loaded(folder, True)), tensors_in(loaded(checkpoint("wan"), False)))


def test_a_weight_of_another_shape_is_refused_as_without_sharding(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("wan"), tmp_path / "wan")
    [file] = (folder / "transformer").glob("*.safetensors")
    weights = {key: tensor.clone() for key, tensor in load_file(file).items()}
    save_file(weights | {"blocks.1.attn1.to_q.bias": torch.zeros(3)}, file)
    with pytest.raises(ValueError, match="expected shape"):
        loaded(folder, True)
