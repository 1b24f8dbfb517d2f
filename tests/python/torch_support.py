import millrace
import torch
import torchvision


def image_folder(folder, transform):
    return torchvision.datasets.ImageFolder(folder, transform)


def assert_same_batches(dataset, native=True, **options):
    """As PyTorch's loader gives them. Returns the verdict."""
    loader = millrace.DataLoader(dataset, **options)
    theirs = torch.utils.data.DataLoader(dataset, **options)
    assert len(loader) == len(theirs)
    for ours, expected in zip(loader, theirs, strict=True):
        assert type(ours) is type(expected)
        torch.testing.assert_close(ours, expected, rtol=0, atol=0, check_stride=False)
    verdict = loader.verdict()
    assert ("python stage" not in str(verdict)) == native, verdict
    return verdict
