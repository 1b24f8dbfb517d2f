"""Google's ViT predicts as in transformers, and ViTs and deep ResNets pass both ways."""

import argparse
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from resnet_peer_test import (
    data_folder,
    linked_tree,
    load_images,
    loaded,
    read_probabilities,
    run,
    skip,
)
from safetensors.torch import save_file
from torchvision import models

GOOGLE = "google/vit-base-patch16-224"
SMALL = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "patch_size": 8}


def check_logits(what, probabilities, expected):
    """The program writes probabilities, which give the logits up to a constant for each image."""
    gaps = np.log(probabilities) - expected.double().log_softmax(1).numpy()
    print(f"{what}: logits of {len(gaps)} images differ by at most {np.abs(gaps).max():.1e}")
    assert np.abs(gaps).max() < 1e-3
    assert (probabilities.argmax(1) == expected.argmax(1).numpy()).all()
    assert expected.std(0).max() > 1e-2, "a constant answer would prove little"


def transformers_logits(folder, files, size=None):
    model, found = transformers.AutoModelForImageClassification.from_pretrained(
        folder, output_loading_info=True
    )
    assert not found["missing_keys"], found
    assert not found["unexpected_keys"], found
    resized = {"size": {"height": size, "width": size}} if size else {}
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **resized)
    images = load_images(files, lambda one: processor(one, return_tensors="pt").pixel_values[0])
    options = {"interpolate_pos_encoding": True} if size else {}
    return torch.cat([model(part, **options).logits for part in images.split(8)])


def shaken(model):
    """New models answer nearly the same for every image."""
    for values in model.parameters():
        values.add_(torch.randn_like(values) / 5)
    return model.eval()


class Checks:
    def __init__(self, given, scratch):
        self.given = given
        self.scratch = scratch
        self.files = sorted((data_folder("imagenette-subset") / "val").glob("*/*"))[::25][:8]

    def check(self, what, source, expected, *options):
        command = ["predict", "imagenet", "--from", source, *options, "--json", *self.files]
        answers = json.loads(run(self.given.program, *command))
        check_logits(what, np.array([answer["probabilities"] for answer in answers]), expected)

    def published(self):
        if not isinstance(try_to_load_from_cache(GOOGLE, "model.safetensors"), str):
            skip(f"needs {GOOGLE}; `hf download {GOOGLE}` fetches it")
        source, data = data_folder("imagenet-sample"), self.scratch / "data"
        files = sorted((source / "train").glob("*/*"))[self.given.first :: self.given.every]
        linked_tree(data / "val", files)
        synsets = (source / "synset_words.txt").read_text()
        (data / "synset_words.txt").write_text(synsets)
        table = self.scratch / "probabilities.csv"
        command = ["eval", "imagenet", "--from", f"hf:{GOOGLE}", "--data", data, "--json"]
        scores = json.loads(run(self.given.program, *command, "--probabilities", table))
        expected = transformers_logits(GOOGLE, files)
        check_logits(GOOGLE, read_probabilities(table)[0], expected)
        names = [line.split()[0] for line in synsets.splitlines()]
        labels = torch.tensor([names.index(file.parent.name) for file in files])
        right = (expected.argmax(1) == labels).sum().item()
        print(f"top-1: {right} of {len(files)} in transformers, {scores['accuracy']:.4f} here")
        assert round(scores["accuracy"] * len(files)) == right

    def trained_here(self):
        data = self.scratch / "data"
        for folder in sorted((data_folder("imagenette-subset") / "train").iterdir()):
            linked_tree(data, sorted(folder.iterdir())[:4])
        sizes = ["--model", "vit-tiny", "--width", 48, "--layers", 3, "--patch-size", 8]
        for name, options in {
            "imagenet": ["imagenet", *sizes, "--image-size", 64, "--interpolation", "bicubic"],
            "cifar": ["cifar", *sizes],
            "fine-tuned": ["imagenet", "--init", self.scratch / "saved", "--image-size", 48],
        }.items():
            out, folder = self.scratch / name, self.scratch / f"{name}-export"
            more = ["--data", data, "--out", out, "--epochs", 4, "--batch-size", 8, "--lr", 3e-3]
            run(self.given.program, "train", *options, *more, "--no-eval")
            run(self.given.program, "export", "--from", out, "--to", folder)
            self.check(f"{name}, exported", out, transformers_logits(folder, self.files))

        file = self.scratch / "cifar.safetensors"
        run(self.given.program, "export", "--from", self.scratch / "cifar", "--to", file)
        arguments = {"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 3}
        model = loaded(timm.create_model("vit_tiny_patch16_224", num_classes=10, **arguments), file)
        processor = transformers.AutoImageProcessor.from_pretrained(
            self.scratch / "cifar-export", backend="pil"
        )
        images = load_images(self.files, lambda one: torch.tensor(processor(one).pixel_values[0]))
        self.check("cifar, in timm", file, model.eval()(images))

    def of_transformers(self):
        folder = self.scratch / "saved"
        config = transformers.ViTConfig(
            **SMALL, intermediate_size=40, image_size=32, num_labels=7, qkv_bias=False
        )
        model = shaken(transformers.ViTForImageClassification(config))
        model.save_pretrained(folder)
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
        expected = transformers_logits(folder, self.files)
        self.check("save_pretrained", folder, expected)
        for size in [24, 56]:
            larger = transformers_logits(folder, self.files, size)
            self.check(f"at {size} pixels", folder, larger, "--eval-size", size)
        save_file(model.state_dict(), folder / "model.safetensors")
        self.check("the names of transformers 5", folder, expected)

        body = self.scratch / "body"
        transformers.ViTModel(config).save_pretrained(body)
        run(self.given.program, "export", "--from", body, "--to", self.scratch / "body-export")
        first, second = (
            transformers.ViTModel.from_pretrained(one, add_pooling_layer=False).state_dict()
            for one in [body, self.scratch / "body-export"]
        )
        assert all(torch.equal(values, second[name]) for name, values in first.items())

    def of_timm(self):
        for name in ["vit_tiny_patch16_224", "deit_tiny_patch16_224"]:
            model = shaken(timm.create_model(name, depth=2))
            folder = self.scratch / name
            timm.models._hub.save_for_hf(
                model, folder, model_args={"depth": 2}, safe_serialization=True
            )
            transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
            self.check(name, folder, model(load_images(self.files, transform)))

    def of_torchvision(self):
        images, file = load_images(self.files), self.scratch / "torchvision.safetensors"
        model = shaken(models.VisionTransformer(224, 32, 2, 4, 32, 48, num_classes=7))
        save_file(model.state_dict(), file)
        self.check("torchvision's ViT", file, model(images), "--heads", 4)

        for name in ["resnet101", "resnet152"]:
            model, again = models.get_model(name), self.scratch / "again.safetensors"
            for module in model.modules():
                if isinstance(module, models.resnet.Bottleneck):
                    module.bn3.weight.fill_(0.1)  # or the logits reach millions
            save_file(model.eval().state_dict(), file)
            self.check(name, file, model(images))
            run(self.given.program, "export", "--from", file, "--to", again)
            exported = loaded(models.get_model(name), again).eval()
            assert torch.equal(exported(images[:1]), model(images[:1]))

    def exchanged(self):
        self.of_transformers()
        self.of_timm()
        self.of_torchvision()
        self.trained_here()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("part", choices=["published", "exchanged"])
    parser.add_argument("--every", type=int, default=5, help="use each Nth of ImageNet's images")
    parser.add_argument("--first", type=int, default=0, help="starting from this one")
    given = parser.parse_args()
    os.environ["MILLRACE_OFFLINE"] = "1"
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        getattr(Checks(given, Path(scratch)), given.part)()


if __name__ == "__main__":
    main()
