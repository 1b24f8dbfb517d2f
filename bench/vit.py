"""Times a ViT's training beside that of Hugging Face's transformers, in turns, on the CPU."""

from _training import compare
from _turns import run_benchmark

if __name__ == "__main__":
    models = ["vit-small", "vit-tiny", "vit-base"]
    run_benchmark(lambda: compare("imagenet", "imagenette-subset", 16, 4, models, target=1.2))
