"""DETR and its kin name timm's ResNet, which needs torchvision. transformers has the same net under other names."""

import itertools
from typing import Any

import transformers

_RESNETS = {
    "resnet18": ("basic", [2, 2, 2, 2]),
    "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]),
    "resnet101": ("bottleneck", [3, 4, 23, 3]),
}
_WIDTHS = {"basic": [64, 128, 256, 512], "bottleneck": [256, 512, 1024, 2048]}
_LAYERS = {"conv": "convolution", "bn": "normalization"}


def use_own_resnet(config: Any) -> dict[str, str] | None:
    """Changes the config if it has such a backbone, and then gives the renaming of its weights."""
    timm = getattr(config, "backbone_config", None)
    if timm is None or timm.model_type != "timm_backbone" or timm.backbone not in _RESNETS:
        return None
    # transformers' own is never dilated, and gives its stem only after pooling.
    if timm.output_stride not in (None, 32) or min(timm.out_indices) < 1:
        return None
    kind, depths = _RESNETS[timm.backbone]
    config.backbone_config = transformers.ResNetConfig(
        num_channels=timm.num_channels,
        layer_type=kind,
        depths=depths,
        hidden_sizes=_WIDTHS[kind],
        out_indices=list(timm.out_indices),
    )
    names = {rf"\.model\.{old}1\.": f".model.embedder.embedder.{new}." for old, new in _LAYERS.items()}
    for stage, (position, (old, new)) in itertools.product(range(4), enumerate(_LAYERS.items())):
        block, own = rf"\.model\.layer{stage + 1}\.(\d+)", rf".model.encoder.stages.{stage}.layers.\1"
        names[rf"{block}\.downsample\.{position}\."] = f"{own}.shortcut.{new}."
        names |= {rf"{block}\.{old}{at + 1}\.": f"{own}.layer.{at}.{new}." for at in range(3)}
    return names
