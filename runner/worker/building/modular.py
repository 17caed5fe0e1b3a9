"""A modular pipeline is a list of blocks, and gets its components one by one."""

from typing import Any

import diffusers

from vidbench.pipelines.parts import Pipeline


def blocks_for(pipeline_class: Any, config: dict[str, Any], from_a_picture: bool) -> Any:
    """Of one workflow, which may need fewer components than the checkpoint has."""
    blocks = getattr(diffusers, config.get("_blocks_class_name") or pipeline_class.default_blocks_name)()
    if not getattr(blocks, "_workflow_map", None):
        return blocks
    # Without a number of frames some choose their own, and with 1 they make a picture.
    return blocks.get_execution_blocks(prompt=True, num_frames=2, **{"image": True} if from_a_picture else {})


def without_encoders(blocks: Any) -> Any:
    """What they would have made becomes an input."""
    for name, block in list(blocks.sub_blocks.items()):
        if any(spec.name.startswith("text_encoder") for spec in block.expected_components):
            blocks.sub_blocks.pop(name)
    return blocks


def assemble(pipeline_class: Any, blocks: Any, config: dict[str, Any], parts: dict[str, Any]) -> Pipeline:
    pipeline = pipeline_class(blocks=blocks)
    options = {spec.name: config[spec.name] for spec in blocks.expected_configs if spec.name in config}
    pipeline.update_components(**options, **{name: part for name, part in parts.items() if name in pipeline.components})
    return pipeline
