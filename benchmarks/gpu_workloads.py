"""The models of `gpu.py`, with seeded weights. All but the first ones are torchvision's, transformers' and timm's."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch_networks
from torch import Tensor, nn


@dataclass(frozen=True)
class Workload:
    network: Callable[[], nn.Module]
    inputs: Callable[[], tuple[Tensor, ...]]


class Calling(nn.Module):
    """A network with another way to call it."""

    def __init__(self, network: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(self.network, *inputs)


def images(batch: int, side: int = 224) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: (torch.randn(batch, 3, side, side),)


def tokens(batch: int, length: int, *, padded: bool = False) -> Callable[[], tuple[Tensor, ...]]:
    mask = (torch.arange(length) < length - 16 * torch.arange(batch)[:, None]).long()
    return lambda: (torch.randint(5, 30000, (batch, length)), *[mask] * padded)


def from_torchvision(name: str) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        import torchvision

        return torchvision.models.get_model(name, weights=None)

    return make


def from_timm(name: str) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        import timm

        return timm.create_model(name)

    return make


def from_transformers(name: str, part: str = "", **settings: object) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        import transformers

        config = getattr(transformers, f"{name}Config")(use_cache=False, **settings)
        network = transformers.AutoModel.from_config(config).get_submodule(part)
        return Calling(
            network, lambda model, x, *mask: model(x, **dict(zip(["attention_mask"], mask, strict=False)))[0]
        )

    return make


def retinanet() -> nn.Module:
    """Up to its boxes and scores, before their selection."""
    from torchvision.models import detection

    def heads(model: nn.Module, x: Tensor) -> Tensor:
        results = model.head(list(model.backbone(x).values()))
        return torch.cat([results["bbox_regression"], results["cls_logits"]], 2)

    return Calling(detection.retinanet_resnet50_fpn(weights=None, weights_backbone=None, num_classes=80), heads)


def deeplab() -> nn.Module:
    from torchvision.models import segmentation

    return Calling(
        segmentation.deeplabv3_resnet50(weights=None, weights_backbone=None), lambda model, x: model(x)["out"]
    )


_WHISPER = {"d_model": 512, "encoder_layers": 6, "encoder_attention_heads": 8, "encoder_ffn_dim": 2048}
_QWEN = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 8, "vocab_size": 32000}

TABLE = {
    "ResNet-50, 1": Workload(torch_networks.ResNet50, images(1)),
    "ResNeXt-50, 32": Workload(from_torchvision("resnext50_32x4d"), images(32)),
    "ConvNeXt-T, 32": Workload(from_torchvision("convnext_tiny"), images(32)),
    "EfficientNet-B0, 32": Workload(from_torchvision("efficientnet_b0"), images(32)),
    "BERT-base, 8 x 512": Workload(from_transformers("Bert"), tokens(8, 512, padded=True)),
    "ViT-B/16, 1": Workload(from_torchvision("vit_b_16"), images(1)),
    "ViT-B/16, 32": Workload(from_torchvision("vit_b_16"), images(32)),
    "GPT-2, 4 x 1024": Workload(from_transformers("GPT2"), tokens(4, 1024)),
    "U-Net, 8": Workload(torch_networks.UNet, images(8, 256)),
    "RetinaNet, 4": Workload(retinanet, images(4, 640)),
    "Whisper-base encoder, 4": Workload(
        from_transformers("Whisper", "encoder", **_WHISPER, decoder_attention_heads=8),
        lambda: (torch.randn(4, 80, 3000),),
    ),
}
SET_ASIDE = {
    "Swin-T, 32": Workload(from_timm("swin_tiny_patch4_window7_224"), images(32)),
    "RegNetY-1.6GF, 32": Workload(from_torchvision("regnet_y_1_6gf"), images(32)),
    "DenseNet-121, 32": Workload(from_torchvision("densenet121"), images(32)),
    "MobileNetV3-L, 1": Workload(from_torchvision("mobilenet_v3_large"), images(1)),
    "DeepLabV3, 4": Workload(deeplab, images(4, 512)),
    "Qwen3, 8 layers, 2 x 1024": Workload(
        from_transformers("Qwen3", **_QWEN, num_attention_heads=16, num_key_value_heads=8), tokens(2, 1024)
    ),
}
"""No kernel was chosen or tuned on these."""


def seeded(workload: Workload) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """Parameters that start as constants would hide a mistake, and unmeasured batch norms let activations fade."""
    torch.manual_seed(0)
    network, inputs = workload.network().eval(), workload.inputs()
    for name, parameter in network.named_parameters():
        if parameter.min() == parameter.max():
            parameter += (0.1 if "scale" in name else 0.02) * torch.randn_like(parameter)
        if name.endswith(("bn3.weight", "f.c.1.weight")):  # as training leaves the ends of residual branches
            parameter *= 0.3
    if norms := [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]:
        for norm in norms:
            norm.train().momentum = 1.0
        network(torch.randn(4, 3, 224, 224))
        for norm in norms:
            norm.eval().running_var += 0.05 * norm.running_var.mean()
    return network, inputs
