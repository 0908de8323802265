"""Exports torchvision's networks with seeded weights, so that no download is needed."""

import warnings
from pathlib import Path

IMAGE = (1, 3, 224, 224)
NETWORKS = [
    "resnet18",
    "resnet50",
    "googlenet",
    "squeezenet1_1",
    "densenet121",
    "regnet_y_400mf",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "shufflenet_v2_x1_0",
    "convnext_tiny",
]


def exported(name: str, folder: Path) -> Path:
    """The file of the network with this name in torchvision, which is written once."""
    path = folder / f"{name}.onnx"
    if path.exists():
        return path
    import torch
    import torchvision

    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    network = torchvision.models.get_model(name)
    # Without their batch's statistics, the values of a deep network fade to nothing.
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.randn(4, *IMAGE[1:]))
    partial = path.with_suffix(".partial")
    torch.onnx.export(network.eval(), (torch.randn(IMAGE),), partial, opset_version=17, dynamo=False)
    return partial.replace(path)
