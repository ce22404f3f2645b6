"""ResNet-50 and a U-Net in PyTorch, with seeded weights and their batch norms already folded."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv(inputs: int, outputs: int, side: int, stride: int = 1, groups: int = 1, gain: float = 1.4) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, side, stride, side // 2, groups=groups)
    nn.init.normal_(layer.weight, std=gain * (side * side * inputs / groups) ** -0.5)
    return layer


def conv_relu(layer: nn.Conv2d, x: Tensor, fused: bool, residual: Tensor | None = None) -> Tensor:
    settings = (layer.bias, layer.stride, layer.padding, layer.dilation, layer.groups)
    if not fused:
        return functional.relu(layer(x) if residual is None else layer(x) + residual)
    if residual is None:
        return torch.cudnn_convolution_relu(x, layer.weight, *settings)
    return torch.cudnn_convolution_add_relu(x, layer.weight, residual, 1, *settings)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.narrow, self.middle = conv(inputs, width, 1), conv(width, width, 3, stride)
        self.widen = conv(width, 4 * width, 1, gain=0.3)
        self.shortcut = conv(inputs, 4 * width, 1, stride, gain=1) if inputs != 4 * width else nn.Identity()

    def forward(self, x: Tensor, fused: bool) -> Tensor:
        return conv_relu(
            self.widen, conv_relu(self.middle, conv_relu(self.narrow, x, fused), fused), fused, self.shortcut(x)
        )


class ResNet50(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.blocks, self.head = conv(3, 64, 7, 2), nn.ModuleList(), nn.Linear(2048, 1000)
        inputs = 64
        for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
            for index in range(count):
                self.blocks.append(Bottleneck(inputs, width, 2 if index == 0 and width > 64 else 1))
                inputs = 4 * width

    def forward(self, x: Tensor, fused: bool = False) -> Tensor:
        x = functional.max_pool2d(conv_relu(self.stem, x, fused), 3, 2, 1)
        for block in self.blocks:
            x = block(x, fused)
        return self.head(x.mean((2, 3)))


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (64, 128, 256, 512, 1024)) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(conv(inputs, outputs, 3), nn.ReLU(), conv(outputs, outputs, 3), nn.ReLU())

        self.down = nn.ModuleList(map(twice, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(width, width // 2, 2, 2) for width in widths[:0:-1])
        self.join = nn.ModuleList(twice(width, width // 2) for width in widths[:0:-1])
        self.head = conv(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.down[0](x)]
        for block in self.down[1:]:
            levels.append(block(functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for up, join in zip(self.up, self.join, strict=True):
            x = join(torch.cat([levels.pop(), up(x)], 1))
        return self.head(x)
