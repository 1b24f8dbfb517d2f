"""Random transforms have torchvision's distributions: draws of one image, from both loaders."""

import millrace
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torch_support import image_folder
from torchvision import transforms as v1
from torchvision.transforms import AutoAugmentPolicy as Policy
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

DRAWS = 3000


@pytest.fixture(scope="module")
def one_image(tmp_path_factory):
    """Red tells a pixel's column and green its row."""
    root = tmp_path_factory.mktemp("one")
    rows, columns = np.mgrid[:36, :48]
    blue = np.random.default_rng(0).integers(60, 200, rows.shape)
    (root / "a").mkdir()
    pixels = np.stack([20 + 4 * columns, 30 + 5 * rows, blue], -1).astype(np.uint8)
    Image.fromarray(pixels).save(root / "a/0.png")
    return root


def random_steps(api):
    return [
        api.RandomResizedCrop((16, 20)),
        api.RandomResizedCrop(16, (0.5, 0.7), (0.4, 1.0), Mode.BICUBIC),
        api.RandomCrop((30, 40), 4, padding_mode="reflect"),
        api.RandomCrop(44, pad_if_needed=True, fill=200),
        api.RandomHorizontalFlip(0.3),
        api.RandomVerticalFlip(0.8),
        api.ColorJitter(0.4, 0.3, 0.5, 0.1),
        api.RandAugment(),
        api.RandAugment(3, 7, 10, Mode.BILINEAR, 128),
        api.TrivialAugmentWide(),
        api.TrivialAugmentWide(4, Mode.BILINEAR, [10, 200, 90]),
        api.AutoAugment(Policy.CIFAR10, fill=128),
    ]


def erasings(api):
    normalize = api.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4])
    return [
        [normalize, api.RandomErasing()],
        [api.RandomErasing(0.9, (0.1, 0.9), (0.1, 1), (0.1, 0.5, 1.0)), normalize],
        [api.RandomErasing(0.7, value=1), api.RandomErasing(0.7, value="random")],
    ]


TO_FLOAT = [v2.ToImage(), v2.ToDtype(torch.float32, True)]
CASES = [
    *([step, v1.ToTensor()] for step in random_steps(v1)),
    *([step, *TO_FLOAT] for step in random_steps(v2)),
    *([v2.ToImage(), step, *TO_FLOAT] for step in random_steps(v2)),
    *([v1.ToTensor(), *steps] for steps in erasings(v1)),
    *([*TO_FLOAT, *steps] for steps in erasings(v2)),
]


def features(images):
    """Each channel's mean and deviation, and its means along the edges."""
    parts = [images, images[:, :, 0], images[:, :, -1], images[..., 0], images[..., -1]]
    means = [part.flatten(2).double().mean(2) for part in parts]
    return torch.cat([*means, images.flatten(2).double().std(2)], 1).numpy().round(6)


def least_p_value(ours, theirs):
    return stats.ks_2samp(features(ours), features(theirs), method="asymp").pvalue.min()


def draws(kind, folder, steps):
    torch.manual_seed(0)
    loader = kind(image_folder(folder, v1.Compose(steps)), DRAWS, sampler=[0] * DRAWS)
    ((images, _),) = loader
    assert kind is not millrace.DataLoader or "python stage" not in str(loader.verdict())
    return images


@pytest.mark.parametrize("steps", CASES, ids=lambda steps: " ".join(str(steps).split()))
def test_draws_are_distributed_as_torchvisions(one_image, steps):
    ours = draws(millrace.DataLoader, one_image, steps)
    theirs = draws(torch.utils.data.DataLoader, one_image, steps)
    assert least_p_value(ours, theirs) > 1e-5


def test_the_comparison_sees_a_wrong_argument(one_image):
    ours = draws(millrace.DataLoader, one_image, [v1.RandAugment(2, 10), v1.ToTensor()])
    theirs = draws(torch.utils.data.DataLoader, one_image, [v1.RandAugment(2, 9), v1.ToTensor()])
    assert least_p_value(ours, theirs) < 1e-5
