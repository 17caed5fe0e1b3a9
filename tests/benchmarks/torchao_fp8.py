"""A plugin that quantises the blocks with torchao's row-wise recipe, to hold `quantize = "fp8"` against."""

from torchao.quantization import Float8DynamicActivationFloat8WeightConfig, PerRow, quantize_


def quantize(pipeline):
    recipe = Float8DynamicActivationFloat8WeightConfig(granularity=PerRow(), set_inductor_config=False)
    quantize_(pipeline.transformer.blocks, recipe)
