"""Published ResNets predict as in timm and transformers, and our own as in torchvision."""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from safetensors.numpy import load_file, save_file
from sklearn import metrics
from torch import nn
from torchvision import datasets, models, transforms

SKIPPED = 4
PUBLISHED = {18: "timm/resnet18.a1_in1k", 50: "timm/resnet50.a1_in1k"}
MICROSOFT = "microsoft/resnet-50"
IMAGENET = transforms.Compose(
    [
        transforms.Resize(232),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)
CIFAR = transforms.Normalize((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010))


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(SKIPPED)


def data_folder(name):
    folder = Path(os.environ.get("MILLRACE_TEST_DATA", "none")) / name
    return folder if folder.exists() else skip(f"needs {name} under MILLRACE_TEST_DATA")


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, (command[:3], done.stderr)
    return done.stdout


def load_images(files, transform=IMAGENET):
    return torch.stack([transform(datasets.folder.pil_loader(file)) for file in files])


def logits_of(model, images):
    with torch.inference_mode():
        model.eval().to(memory_format=torch.channels_last)
        return torch.cat([model(part) for part in images.split(8)])


def loaded(model, file):
    state = {name: torch.from_numpy(values) for name, values in load_file(file).items()}
    # Loading alone would forgive missing counters.
    assert state.keys() == model.state_dict().keys(), state.keys() ^ model.state_dict().keys()
    model.load_state_dict(state, strict=True)
    return model


def read_probabilities(file):
    with file.open(newline="") as stream:
        header, *rows = csv.reader(stream)
    assert header[:4] == ["sample", "file", "target", "predicted"]
    return np.array([row[4:] for row in rows], float), [int(row[2]) for row in rows]


def linked_tree(root, files):
    """Class folders that hold only these files."""
    for file in files:
        (root / file.parent.name).mkdir(parents=True, exist_ok=True)
        (root / file.parent.name / file.name).symlink_to(file.resolve())


class Checks:
    def __init__(self, given, scratch):
        self.given = given
        self.scratch = scratch

    def millrace(self, *arguments):
        return json.loads(run(self.given.program, *arguments, "--json"))

    def same_logits(self, weights, depth, images, expected):
        inputs, outputs = self.scratch / "images.safetensors", self.scratch / "logits.safetensors"
        save_file({"images": images.permute(0, 2, 3, 1).contiguous().numpy()}, inputs)
        run(self.given.driver, weights, depth, inputs, outputs)
        logits = torch.from_numpy(load_file(outputs)["logits"])
        assert logits.shape == expected.shape
        error = (logits - expected).abs().max().item()
        print(f"  logits of {len(images)} equal inputs differ by at most {error:.1e}")
        assert error < 1e-3

    def same_predictions(self, app, source, files, expected, least_share):
        answers = self.millrace("predict", app, "--from", source, *files)
        assert [answer["file"] for answer in answers] == list(map(str, files))
        same = np.equal([answer["index"] for answer in answers], expected.argmax(1).numpy())
        probabilities = np.array([answer["probabilities"] for answer in answers])
        error = np.abs(probabilities - expected.softmax(1).numpy()).max()
        print(f"  same top-1 on {same.sum()} of {len(same)}; probabilities within {error:.1e}")
        assert same.mean() >= least_share
        return error

    def same_metrics(self, app, source, data, labels, expected, *options):
        """`labels` and `expected` are in the data's order."""
        file = self.scratch / "probabilities.csv"
        scores = self.millrace(
            "eval", app, "--from", source, "--data", data, "--probabilities", file, *options
        )
        probabilities, saved_labels = read_probabilities(file)
        assert saved_labels == labels
        assert np.abs(probabilities - expected.softmax(1).numpy()).max() < 1e-3
        guesses, classes = probabilities.argmax(1), range(probabilities.shape[1])
        wanted = {
            "samples": len(labels),
            "accuracy": metrics.accuracy_score(labels, guesses),
            "top5": metrics.top_k_accuracy_score(labels, probabilities, k=5, labels=classes),
            "micro_f1": metrics.f1_score(labels, guesses, average="micro"),
            "f1": metrics.f1_score(labels, guesses, average="macro"),
            "precision": metrics.precision_score(labels, guesses, average="macro"),
            "recall": metrics.recall_score(labels, guesses, average="macro"),
            "youden": metrics.balanced_accuracy_score(labels, guesses, adjusted=True),
        }
        for name, value in wanted.items():
            assert abs(scores[name] - value) < 1e-9, (name, scores[name], value)
        loss = metrics.log_loss(labels, probabilities, labels=classes)
        assert abs(scores["loss"] - loss) < 1e-5 * max(loss, 1), (scores["loss"], loss)
        print(f"  metrics equal scikit-learn's with {' '.join(map(str, options))}: {wanted}")

    def folder_of(self, name):
        found = subprocess.run([self.given.driver, name], capture_output=True, check=False)
        if found.returncode != 0:
            skip(f"needs {name}; `millrace predict imagenet --from hf:{name} FILE` fetches it")
        return Path(os.fsdecode(found.stdout)).parent

    def same_metrics_by_synset(self, name, files, expected):
        synsets, data = data_folder("imagenet-sample") / "synset_words.txt", self.scratch / name
        names = [line.split()[0] for line in synsets.read_text().splitlines()]
        linked_tree(data / "val", files)
        (data / "synset_words.txt").symlink_to(synsets.resolve())
        labels = [names.index(file.parent.name) for file in files]
        options = ["--batch-size", 7, "--devices", "cpu:2"]
        self.same_metrics("imagenet", f"hf:{name}", data, labels, expected, *options)

    def published(self):
        """Each model against its own library, with that library's preprocessing."""
        files = sorted((data_folder("imagenet-sample") / "train").glob("*/*"))[: self.given.limit]
        folders = {name: self.folder_of(name) for name in [*PUBLISHED.values(), MICROSOFT]}
        for depth, name in PUBLISHED.items():
            print(name)
            model = timm.create_model(f"local-dir:{folders[name]}", pretrained=True)
            transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
            images = load_images(files, transform)
            expected = logits_of(model, images)
            self.same_logits(folders[name] / "model.safetensors", depth, images[:16], expected[:16])
            assert self.same_predictions("imagenet", f"hf:{name}", files, expected, 0.99) < 1e-3
            if depth == 18:
                self.same_metrics_by_synset(name, files[:40], expected[:40])

        print(MICROSOFT)
        folder, file = folders[MICROSOFT], self.scratch / "microsoft.safetensors"
        model = transformers.ResNetForImageClassification.from_pretrained(folder).eval()
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
        images = load_images(files, lambda one: processor(one, return_tensors="pt").pixel_values[0])
        with torch.inference_mode():
            expected = torch.cat([model(part).logits for part in images.split(8)])
        run(self.given.program, "export", "--from", f"hf:{MICROSOFT}", "--to", file)
        self.same_logits(file, 50, images[:16], expected[:16])
        assert self.same_predictions("imagenet", f"hf:{MICROSOFT}", files, expected, 0.99) < 1e-3
        self.same_metrics_by_synset(MICROSOFT, files[:40], expected[:40])

    def train_and_check(self, app, data, model, files, images, labels, *options):
        print(f"{app}, trained here")
        out, file = self.scratch / app, self.scratch / f"{app}.safetensors"
        self.millrace("train", app, "--data", data, "--out", out, "--no-eval", *options)
        run(self.given.program, "export", "--from", out, "--to", file)
        expected = logits_of(loaded(model, file), images)
        assert model.bn1.running_mean.abs().max() > 0
        assert len(expected.argmax(1).unique()) > 1, "a constant answer would prove little"
        self.same_logits(file, 18, images, expected)
        for source in (out, file):
            assert self.same_predictions(app, source, files, expected[: len(files)], 1) < 1e-3
        self.same_metrics(app, out, data, labels, expected, "--batch-size", 64)
        self.same_metrics(app, file, data, labels, expected, "-b", 5, "--devices", "cpu:3")

    def trained_imagenet(self):
        source, data = data_folder("imagenette-subset"), self.scratch / "imagenette"
        files, labels = [], []
        for label, folder in enumerate(sorted((source / "train").iterdir())):
            linked_tree(data / "train", sorted(folder.iterdir())[:8])
            unequal_share = sorted((source / "val" / folder.name).iterdir())[: label % 4]
            files += unequal_share
            labels += [label] * len(unequal_share)
        linked_tree(data / "val", files)
        options = ["--max-steps", 12, "--batch-size", 4, "--lr", 0.05]
        model = models.resnet18(num_classes=10)
        self.train_and_check("imagenet", data, model, files, load_images(files), labels, *options)

    def trained_cifar(self):
        source, data = (
            data_folder("cifar10-subset") / "cifar-10-batches-bin",
            self.scratch / "cifar10",
        )
        data.mkdir()
        for file in source.iterdir():
            (data / file.name).write_bytes(file.read_bytes()[: 100 * 3073])
        records = torch.tensor(np.fromfile(data / "test_batch.bin", np.uint8)).reshape(-1, 3073)
        pixels = records[:, 1:].reshape(-1, 3, 32, 32)
        files = [self.scratch / f"{index}.png" for index in range(20)]
        for file, image in zip(files, pixels, strict=False):
            transforms.functional.to_pil_image(image).save(file)
        model = models.resnet18(num_classes=10)
        model.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        options = ["--max-steps", 15, "--batch-size", 16, "--lr", 2e-4]
        labels = records[:, 0].tolist()
        self.train_and_check("cifar", data, model, files, CIFAR(pixels / 255), labels, *options)

        print("cifar's weights from PyTorch, with no max-pool")
        model.maxpool = nn.Identity()
        file = self.scratch / "no-pool.safetensors"
        save_file({name: t.contiguous().numpy() for name, t in model.state_dict().items()}, file)
        expected = logits_of(model, CIFAR(pixels / 255))
        self.same_metrics("cifar", file, data, labels, expected, "--stem-pool", "no")

    def trained(self):
        self.trained_cifar()
        self.trained_imagenet()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("driver", help="resnet_logits")
    parser.add_argument("part", choices=["published", "trained"])
    parser.add_argument("--limit", type=int, help="use only this many of ImageNet's images")
    given = parser.parse_args()
    os.environ["MILLRACE_OFFLINE"] = "1"
    # Classes with no sample or no guess are part of the test.
    warnings.filterwarnings("ignore", module="sklearn")
    with tempfile.TemporaryDirectory() as scratch:
        getattr(Checks(given, Path(scratch)), given.part)()


if __name__ == "__main__":
    main()
