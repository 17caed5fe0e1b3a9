"""Plugins that make the output wrong in the ways in which real optimisations do. They work on every family."""

from pathlib import Path

import torch

from vidbench.attention.layer import Attention
from vidbench.attention.providers import Provider
from vidbench.pipelines.parts import transformers_of


def fault(name):
    return f"{Path(__file__)}:{name}"


def _attentions(pipeline):
    processors = [one for model in transformers_of(pipeline) for one in model.attn_processors.values()]
    return {one.attention for one in processors if hasattr(one, "attention")}


def _change_argument(pipeline, name, change):
    for transformer in transformers_of(pipeline):
        transformer.register_forward_pre_hook(
            lambda _, args, kwargs: (args, kwargs | {name: change(kwargs[name])}), with_kwargs=True
        )


def drop_half_the_keys(pipeline):
    """Only in attention over the video."""

    class Halved(Attention):
        def over_video(self, *arguments):
            attend, self.was_called = self.provider.attend, True
            halved = Provider(lambda query, key, value: attend(query, key[:, ::2], value[:, ::2]), None)
            return Attention(halved, self.mesh).over_video(*arguments)

    for attention in _attentions(pipeline):
        attention.__class__ = Halved


def swap_shards(pipeline):
    """Each rank's keys meet another rank's values."""

    class Swapped(Attention):
        def over_video(self, query, key, value, text_tokens=0, *rest):
            video, text = value.split([value.shape[1] - text_tokens, text_tokens], 1)
            gathered = self.mesh.gather(video, 1).roll(self.mesh.token_shares()[0], 1)
            return super().over_video(
                query, key, torch.cat([self.mesh.split(gathered, 1), text], 1), text_tokens, *rest
            )

    for attention in _attentions(pipeline):
        attention.__class__ = Swapped


def stale_output(pipeline):
    """As from a graph whose kernels escaped the capture: every replay gives the first call's output."""
    for transformer in transformers_of(pipeline):
        first = []

        def replay(_, args, output, first=first):
            first[:] = first or [output[0]]
            return (first[0].clone(),)

        transformer.register_forward_hook(replay)


def stale_timestep(pipeline):
    first = []
    _change_argument(pipeline, "timestep", lambda timestep: (first.append(timestep), first[0])[1])


def ignore_the_prompt(pipeline):
    _change_argument(pipeline, "encoder_hidden_states", torch.zeros_like)


def ignore_the_mask(pipeline):
    _change_argument(pipeline, "encoder_attention_mask", torch.ones_like)


def one_nan(pipeline):
    transformers_of(pipeline)[0].proj_out.bias.data[0] = torch.nan


def break_the_second_transformer(pipeline):
    pipeline.transformer_2.blocks[-1].ffn.register_forward_hook(lambda _, args, output: output * 0)
