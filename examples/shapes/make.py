#!/usr/bin/env python3
"""Trains a small network to tell a circle, a square and a triangle apart, and writes shapes.onnx.

Needs: pip install torch onnx onnxscript
"""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

SIDE = 64
STEPS = 400


def drawings(count: int, side: int) -> tuple[Tensor, Tensor]:
    """Noisy images of a bright shape on a dark ground, in bytes, and the class of each."""
    kind = torch.randint(3, (count,))
    centre = side * (0.4 + 0.2 * torch.rand(2, count, 1, 1, 1))
    radius = side * (0.2 + 0.15 * torch.rand(count, 1, 1, 1))
    x = (torch.arange(side) - centre[0]) / radius
    y = (torch.arange(side)[:, None] - centre[1]) / radius
    shapes = [x**2 + y**2 < 1, torch.maximum(x.abs(), y.abs()) < 1, (y < 1) & (2 * x.abs() < y + 1)]
    inside = torch.stack(shapes)[kind, torch.arange(count)]
    ground, ink = 100 * torch.rand(2, count, 3, 1, 1)
    noise = 15 * torch.rand(count, 1, 1, 1) * torch.randn(count, 3, side, side)
    return (torch.where(inside, 255 - ink, ground) + noise).clamp(0, 255).byte(), kind


def layer(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Shapes(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(layer(3, 16, 3, stride=2), nn.MaxPool2d(2))
        self.residual = nn.Sequential(layer(16, 16, 3), layer(16, 16, 3))
        self.neck = nn.Sequential(layer(16, 48, 1), layer(48, 48, 3, stride=2, groups=48), layer(48, 32, 1))
        self.head = nn.Linear(32, 3)

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image.float() / 255)
        x = self.neck(x + self.residual(x))
        return self.head(x.mean((2, 3))).softmax(1)


def main() -> None:
    torch.manual_seed(0)
    network = Shapes()
    optimiser = torch.optim.Adam(network.parameters(), 1e-2)
    rate = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for _ in range(STEPS):
        images, kinds = drawings(16, SIDE)
        optimiser.zero_grad()
        nn.functional.nll_loss(network(images).log(), kinds).backward()
        optimiser.step()
        rate.step()

    images, kinds = drawings(500, SIDE)
    print(f"{(network.eval()(images).argmax(1) == kinds).sum()} of 500 new drawings are right")
    model = torch.onnx.export(network, (images[:1],), output_names=["probabilities"]).model_proto
    # The exporter notes the paths of the Python files here.
    for node in model.graph.node:
        node.ClearField("metadata_props")
    onnx.save(model, Path(__file__).with_name("shapes.onnx"))


if __name__ == "__main__":
    main()
