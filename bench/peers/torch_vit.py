"""The ViTs of Hugging Face's transformers, with fused attention."""

from typing import Any

import transformers
from torch import nn

WIDTHS = {"vit-tiny": 192, "vit-small": 384, "vit-base": 768}


class Vit(nn.Module):
    """Takes images and gives logits, as torchvision's models do."""

    def __init__(self, name: str, size: int, classes: int) -> None:
        super().__init__()
        width = WIDTHS[name]
        config = transformers.ViTConfig(
            hidden_size=width,
            num_attention_heads=width // 64,
            intermediate_size=4 * width,
            image_size=size,
            num_labels=classes,
            attn_implementation="sdpa",
        )
        self.model = transformers.ViTForImageClassification(config)

    def forward(self, images: Any) -> Any:
        return self.model(images).logits
