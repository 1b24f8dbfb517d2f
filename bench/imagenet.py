"""Times the imagenet app's training beside PyTorch's, in turns, on the CPU."""

from _training import compare
from _turns import run_benchmark

if __name__ == "__main__":
    models = ["resnet18", "resnet34", "resnet50", "resnet101", "resnet152"]
    run_benchmark(
        lambda: compare("imagenet", "imagenet-sample", batch_size=32, steps=4, models=models)
    )
