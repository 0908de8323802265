#!/usr/bin/env python3
"""Writes wavenet.onnx: a stack like those that model guitar amplifiers, with seeded weights.

Needs: pip install torch onnx onnxscript
"""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

CHANNELS = 16
DILATIONS = [2**layer for layer in range(10)]


class WaveNet(nn.Module):
    """It hears the last 2,047 samples."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv1d(1, CHANNELS, 1, bias=False)
        self.layers = nn.ModuleList(nn.Conv1d(CHANNELS, CHANNELS, 3, dilation=step) for step in DILATIONS)
        self.last = nn.Conv1d(CHANNELS, 1, 1)

    def forward(self, dry: Tensor) -> Tensor:
        x = self.first(dry)
        for layer, step in zip(self.layers, DILATIONS):
            # Padding at the start alone keeps a layer from looking ahead.
            x = x + layer(nn.functional.pad(x, (2 * step, 0))).tanh()
        return self.last(x)


def main() -> None:
    torch.manual_seed(0)
    example, shapes = (torch.zeros(1, 1, 4096),), [{2: "length"}]
    model = torch.onnx.export(WaveNet().eval(), example, dynamic_shapes=shapes, output_names=["wet"]).model_proto
    # The exporter notes the paths of the Python files here.
    for node in model.graph.node:
        node.ClearField("metadata_props")
    onnx.save(model, Path(__file__).with_name("wavenet.onnx"))


if __name__ == "__main__":
    main()
