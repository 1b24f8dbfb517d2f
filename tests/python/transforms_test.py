"""Deterministic transforms give the DataLoader's tensors, bit for bit."""

import millrace
import pytest
import torch
import torchvision
from torch_support import assert_same_batches, image_folder
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def geometry(api):
    """Each gives one result, although some are random by name."""
    for mode in (Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC):
        yield [api.Resize(20, mode), api.CenterCrop(17)]
        yield [api.Resize((61, 13), mode)]
        yield [api.Resize([20], mode, max_size=23)]
        yield [api.RandomResizedCrop((9, 14), (2, 2), (0.1, 10), mode)]
    yield [api.CenterCrop((19, 70))]
    yield [api.RandomHorizontalFlip(1), api.RandomVerticalFlip(1), api.RandomHorizontalFlip(0)]
    for mode in ("constant", "edge", "reflect", "symmetric"):
        yield [api.CenterCrop(10), api.RandomCrop((16, 14), (1, 2, 3, 4), padding_mode=mode)]
    yield [api.CenterCrop(10), api.RandomCrop((14, 12), (1, 2), fill=77)]
    for change in ("brightness", "contrast", "saturation"):
        yield [api.ColorJitter(**{change: (1.5, 1.5)})]
    yield [api.RandAugment(0)]


NATIVE = [
    *([*steps, v1.ToTensor(), v1.Normalize(MEAN, STD)] for steps in geometry(v1)),
    *([*steps, v2.ToImage(), v2.ToDtype(torch.float32, True)] for steps in geometry(v2)),
    *([v2.ToImage(), *steps, v2.ToDtype(torch.float32, True)] for steps in geometry(v2)),
    [v2.PILToTensor(), v2.Resize((15, 50), antialias=False)],
    [v2.Resize(None, max_size=25), v2.PILToTensor()],
    [v1.Resize(20, 3), v1.PILToTensor(), v1.ConvertImageDtype(torch.float64)],
    [v1.ColorJitter(hue=(0.2, 0.2)), v1.ToTensor()],
    [v1.CenterCrop(10), v1.RandomCrop(14, 2, fill=(1, 2, 3)), v1.ToTensor()],
    [v1.ToTensor(), v1.CenterCrop(60), v1.Normalize(0.5, 0.5, True), v1.RandomVerticalFlip(1)],
    [v2.ToImage(), v2.ToDtype(torch.uint8, True), v2.Resize(12), v2.ToDtype(torch.float32)],
    [v2.RGB(), v2.ToImage(), v2.ToDtype(torch.bfloat16, True), v2.Normalize(MEAN, STD)],
    [v2.ToImage(), v2.ToDtype(torch.float16, True), v2.ToPureTensor()],
    [v2.Compose([v2.ToImage()]), torch.nn.Sequential(v2.ToDtype(torch.int32, True))],
    [torchvision.models.ResNet50_Weights.DEFAULT.transforms()],
    [torchvision.models.EfficientNet_B0_Weights.DEFAULT.transforms()],
]


class Bright(v1.Resize):
    def forward(self, image):
        return super().forward(image).point(lambda level: 255 - level)


def hooked():
    transform = v1.Resize(10)
    transform.register_forward_hook(lambda _module, _inputs, image: image.rotate(90))
    return transform


IN_PYTHON = {
    "Bright": [v1.CenterCrop(20), Bright(10), v1.ToTensor()],
    "Grayscale": [v1.Resize(20), v1.Grayscale(), v1.CenterCrop(9), v1.ToTensor()],
    "Lambda": [v1.ToTensor(), v1.RandomHorizontalFlip(1), v1.Lambda(torch.sqrt)],
    "<lambda>": [v2.ToImage(), v2.Resize(12), lambda image: {"image": image + 1}],
    "Resize lanczos": [v1.Resize(10, Mode.LANCZOS), v1.ToTensor()],
    "Resize of floats": [v1.ToTensor(), v1.Resize(10)],
    "Resize of bytes by the first API": [v1.PILToTensor(), v1.Resize(10)],
    "RandAugment with a black fill": [v2.ToImage(), v2.RandAugment(0, 9, 31, Mode.BILINEAR, 0)],
    "Resize with a hook": [hooked(), v1.ToTensor()],
    "CenterCrop padding with the mean": [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.CenterCrop(60)],
}


@pytest.mark.parametrize("steps", NATIVE, ids=lambda steps: " ".join(str(steps).split()))
def test_known_transforms_run_natively(folder, steps):
    assert_same_batches(image_folder(folder, v1.Compose(steps)))


@pytest.mark.parametrize("name", IN_PYTHON)
@pytest.mark.parametrize("workers", [0, 2])
def test_others_run_as_python_and_are_named(folder, name, workers):
    dataset = image_folder(folder, v1.Compose(IN_PYTHON[name]))
    verdict = assert_same_batches(dataset, native=False, num_workers=workers)
    assert f"because of the transform {name.split()[0]}." in str(verdict)


@pytest.mark.parametrize(
    "steps",
    [
        [v1.Normalize(MEAN, STD)],
        [v1.ToTensor(), v1.Normalize(MEAN, [1, 0, 1])],
        [v1.Resize((4, 4))],
    ],
)
def test_a_wrong_transform_fails_as_in_pytorch(folder, steps):
    dataset = image_folder(folder, v1.Compose(steps))
    with pytest.raises((TypeError, ValueError)) as theirs:
        list(torch.utils.data.DataLoader(dataset))
    with pytest.raises(theirs.type) as ours:
        list(millrace.DataLoader(dataset))
    assert str(theirs.value) in str(ours.value)


@pytest.mark.parametrize("first", [[], [v2.ToImage()]], ids=["pillow", "tensor"])
@pytest.mark.parametrize("mode", [Mode.BILINEAR, Mode.BICUBIC])
def test_photographs_are_the_same(real_data, first, mode):
    steps = [*first, v2.Resize(232, mode), v2.CenterCrop(224), v2.ToImage()]
    steps += [v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)]
    dataset = image_folder(real_data("imagenet-sample/train"), v2.Compose(steps))
    assert_same_batches(dataset, batch_size=32)


class Preset:
    def __init__(self):
        self.transforms = v1.Compose([v1.ToTensor()])

    def __call__(self, image):
        return self.transforms(image)


@pytest.mark.parametrize(
    ("steps", "cure"),
    [
        ([Preset()], "If Preset only calls its Compose"),
        ([v1.ToTensor(), v1.Resize(10)], "Move Resize before the conversion"),
        ([v1.Resize(10, Mode.LANCZOS), v1.ToTensor()], "Give Resize only arguments"),
    ],
)
def test_the_cure_fits_the_reason(folder, slow, steps, cure):
    loader = millrace.DataLoader(image_folder(folder, v1.Compose([*steps, slow])))
    list(loader)
    assert cure in str(loader.verdict())
