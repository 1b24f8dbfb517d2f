"""The work that gpu.py gives to Millrace and to PyTorch."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class App:
    name: str
    model: str
    share: int  # samples for each device
    size: int = 0  # an image's side, or the context
    classes: int = 0
    width: int = 0  # in place of the model's own
    dropout: float = 0

    @property
    def is_text(self) -> bool:
        return self.name in ("gpt2", "llama")

    def options(self) -> list[object]:
        key_heads = 1 if self.width else 4
        by_app: dict[str, list[object]] = {
            "mnist": ["--optimizer", "adamw"],
            "cifar": ["--optimizer", "adamw"],
            "vit": ["--recipe", "vit", "--image-size", self.size, "--clip-norm", 0],
            "imagenet": ["--recipe", "sgd", "--image-size", self.size, "--lr", 1e-4],
            "gpt2": ["--context", self.size, "--dropout", self.dropout],
            "llama": [
                *["--recipe", "adamw", "--context", self.size],
                *["--key-heads", key_heads, "--clip-norm", 0],
            ],
        }
        own = by_app.get(self.name, []) + (["--width", self.width] if self.width else [])
        app = "imagenet" if self.name == "vit" else self.name
        return [app, "--model", self.model, "--batch-per-device", self.share, *own]

    def peer_options(self) -> list[object]:
        sizes = ["--batch-per-device", self.share, "--size", self.size, "--classes", self.classes]
        return [self.name, "--model", self.model, *sizes, "--dropout", self.dropout]

    def title(self, cards: int) -> str:
        dropout = f" with dropout {self.dropout}" if self.dropout else ""
        return f"{self.name} {self.model}{dropout}, batch {cards} x {self.share}"


# The most important come first, since time may run out.
APPS = [
    App("gpt2", "small", 16, 1024, 50_257),
    App("imagenet", "resnet50", 256, 176, 1000),
    App("vit", "vit-base", 128, 224, 1000),
    App("llama", "small", 16, 1024, 50_257),
    App("cifar", "resnet18", 128, 32, 10),
    App("mnist", "mlp", 100),
    App("regression", "linear", 64),
]
TINY_APPS = [
    App("gpt2", "nano", 1, 8, 50, width=32),
    App("imagenet", "resnet18", 4, 64, 10, width=4),
    App("vit", "vit-tiny", 4, 16, 10, width=24),
    App("llama", "nano", 1, 8, 50, width=32),
    App("cifar", "resnet18", 4, 32, 10, width=4),
    App("mnist", "mlp", 4),
    App("regression", "linear", 4),
]


def fitted(app: App, gib: float) -> App:
    """PyTorch keeps a language model's logits several times over, 0.7 GB for each sequence."""
    return replace(app, share=min(app.share, 8)) if app.is_text and gib < 30 else app


def with_dropout(apps: list[App]) -> list[App]:
    """Those that have dropout by default, with it."""
    return [replace(app, dropout=0.1) for app in apps if app.name == "gpt2"]


def devices(cards: int) -> str:
    return "cuda:" + ",".join(map(str, range(cards)))
