"""Exports a pretrained timm network for `--backbone`, with its normalisation inside.

Usage: python3 export_backbone.py resnet18.a1_in1k SIZE OUT.onnx   (pip install timm onnx)
"""

import sys

import timm
import torch


class Backbone(torch.nn.Module):
    """From pixels as they are stored, 0 to 255, to the pooled features."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.net = timm.create_model(name, pretrained=True, num_classes=0)
        config = self.net.pretrained_cfg
        self.mean, self.std = (
            255 * torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std")
        )

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.net((pixels - self.mean) / self.std)


name, size, out = sys.argv[1], int(sys.argv[2]), sys.argv[3]
torch.onnx.export(
    Backbone(name).eval(),
    (torch.zeros(2, 3, size, size),),
    out,
    input_names=["pixels"],
    output_names=["features"],
    dynamic_axes={"pixels": {0: "batch"}, "features": {0: "batch"}},
    opset_version=17,
    dynamo=False,
)
