"""How earlier releases applied a plan's settings to a pipeline. New programs call `vidbench.apply`."""

import torch

from runner.preflight.plan import Plan
from vidbench.attention.layer import Attention
from vidbench.attention.mesh import Mesh
from vidbench.attention.providers import load_provider
from vidbench.pipelines.parts import Pipeline
from vidbench.pipelines.target import Target
from vidbench.techniques.base import Stage


def make_attention(plan: Plan, mesh: Mesh | None) -> Attention | None:
    name = plan.actual.attention_provider
    return None if name == "stock" else Attention(load_provider(name, plan.kernel_module), mesh)


def change_model(pipeline: Pipeline, plan: Plan, attention: Attention | None, device: torch.device) -> Pipeline:
    mesh = attention.mesh if attention else None
    target = Target(pipeline, plan.actual, plan.model, device, plan.kernel_module, mesh)
    target.attention = attention
    pipeline = target.change(through=Stage.PLUGIN)
    pipeline._vidbench_target = target
    return pipeline


def change_execution(pipeline: Pipeline, plan: Plan, mesh: Mesh | None, device: torch.device) -> None:
    target = pipeline._vidbench_target
    target.mesh = mesh
    target.change()
