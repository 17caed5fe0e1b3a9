import pytest
import torch

from runner.settings.catalogue import catalogue
from runner.worker.loading import build_random, load_pipeline
from tests.support.checkpoints import WORKLOAD
from tests.support.group import plan_for
from tests.support.machines import NO_GPU


@pytest.mark.parametrize("model", catalogue().values(), ids=lambda model: model.title)
def test_each_architecture_has_its_published_parameter_count(model):
    for name, part in model.components.items():
        if name not in ("scheduler", "guider"):
            built = build_random(part, torch.bfloat16, torch.device("meta"), seed=0)
            assert sum(parameter.numel() for parameter in built.parameters()) == part.parameters


def test_random_weights_have_the_precisions_of_pretrained_ones(checkpoint):
    def precisions(weights):
        plan = plan_for(NO_GPU, **WORKLOAD, model_id=str(checkpoint("wan")), weights=weights)
        pipeline = load_pipeline(plan.actual, plan.model, torch.device("cpu"))
        parts = torch.nn.ModuleList([pipeline.transformer, pipeline.vae])
        return {name: tensor.dtype for name, tensor in (*parts.named_parameters(), *parts.named_buffers())}

    assert precisions("random") == precisions("pretrained")
    assert set(precisions("random").values()) == {torch.bfloat16, torch.float32}
