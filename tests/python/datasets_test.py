"""torchvision's data sets and PyTorch's samplers, as they are."""

import shutil

import millrace
import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from support import labels_of, pixels_of, samples_of
from torch.utils import data
from torch_support import assert_same_batches, image_folder
from torchvision import datasets, transforms

PLAIN = transforms.Compose([transforms.Resize((12, 10)), transforms.ToTensor()])


def filled(kind, pixels, targets):
    """The constructors want the published files."""
    dataset = kind.__new__(kind)
    datasets.VisionDataset.__init__(dataset, transform=PLAIN)
    dataset.data, dataset.targets = pixels, targets
    return dataset


def numbered(folder, transform=PLAIN):
    dataset = image_folder(folder, transform)
    dataset.samples = [(path, number) for number, (path, _) in enumerate(dataset.samples)]
    return dataset


@pytest.mark.parametrize("kind", [datasets.CIFAR10, datasets.CIFAR100])
@pytest.mark.parametrize("as_targets", [list, np.array, torch.tensor, np.float32])
def test_cifar(kind, as_targets):
    pixels = np.random.default_rng(0).integers(0, 256, (70, 3, 32, 32), np.uint8)
    dataset = filled(kind, pixels.transpose(0, 2, 3, 1), as_targets(list(range(70))))
    assert_same_batches(dataset, batch_size=16)


@pytest.mark.parametrize("kind", [datasets.MNIST, datasets.FashionMNIST, datasets.EMNIST])
def test_mnist_has_one_channel(kind):
    pixels = torch.randint(256, (70, 28, 28), dtype=torch.uint8).transpose(1, 2)
    assert_same_batches(filled(kind, pixels, torch.arange(70, dtype=torch.int32)), batch_size=16)


def test_imagenet(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "val")
    torch.save(({f"class{n}": (f"name {n}",) for n in range(3)}, []), tmp_path / "meta.bin")
    assert_same_batches(datasets.ImageNet(tmp_path, "val", transform=PLAIN), batch_size=5)


def test_subsets(folder):
    part, _ = data.random_split(numbered(folder), [15, 8])
    for indices in ([3, -1, 3], range(2, 9), np.array([4, 2]), torch.tensor([7, 0])):
        assert_same_batches(data.Subset(part, indices), batch_size=2)
    with pytest.raises(IndexError, match="15"):
        list(millrace.DataLoader(data.Subset(part, [15])))


class WithPaths(datasets.ImageFolder):
    def __getitem__(self, index):
        return (*super().__getitem__(index), len(self.samples[index][0]))


@pytest.mark.parametrize("workers", [0, 2])
def test_what_is_not_known_runs_as_python(folder, workers):
    def with_loader(path):
        return Image.open(path).convert("L")

    options = {"native": False, "batch_size": 5, "num_workers": workers}
    verdict = assert_same_batches(WithPaths(folder, PLAIN), **options)
    assert "the data set WithPaths" in str(verdict)
    assert_same_batches(datasets.ImageFolder(folder, PLAIN, loader=with_loader), **options)
    assert_same_batches(numbered(folder) + numbered(folder), **options)
    assert_same_batches(datasets.ImageFolder(folder, PLAIN, torch.eye(3).__getitem__), **options)
    assert_same_batches(numbered(folder), collate_fn=lambda samples: samples[::-1], **options)
    tensors = data.TensorDataset(torch.randn(9, 4).T.bfloat16(), torch.ones(4, dtype=torch.bool))
    assert_same_batches(tensors, **options)


def test_workers_are_set_up_as_pytorchs():
    class Marked:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return self.mark + data.get_worker_info().num_workers

    def mark(_):
        data.get_worker_info().dataset.mark = 10

    assert_same_batches(Marked(), False, num_workers=2, worker_init_fn=mark)


@pytest.mark.filterwarnings("ignore")
def test_every_odd_file_gives_pillows_pixels_or_an_error(real_data):
    dataset = image_folder(real_data("odd-images"), transforms.PILToTensor())
    compared = 0
    for index, (path, _) in enumerate(dataset.samples):
        one = data.Subset(dataset, [index])
        try:
            expected = one[0][0]
        except Exception:
            try:
                list(millrace.DataLoader(one))
            except millrace.InputError as error:
                assert path in str(error)
            continue
        ((images, _),) = millrace.DataLoader(one)
        assert torch.equal(images[0], expected), path
        compared += 1
    assert compared > len(dataset) / 2


def test_exif_and_deep_images_are_read_as_pillow_does(tmp_path):
    (tmp_path / "a").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels_of(0)).save(tmp_path / "a/turned.jpg", exif=exif)
    Image.fromarray(pixels_of(1)[..., 0].astype(np.uint16) * 3).save(tmp_path / "a/deep.png")
    verdict = assert_same_batches(image_folder(tmp_path, transforms.ToTensor()))
    assert "decode leaves to Pillow" in str(verdict)


def test_a_file_that_is_left_to_pillow_fails_with_pillows_cause(tmp_path):
    (tmp_path / "a").mkdir()
    Image.fromarray(pixels_of(4)).save(tmp_path / "a/cut.ppm")
    (tmp_path / "a/cut.ppm").write_bytes((tmp_path / "a/cut.ppm").read_bytes()[:-300])
    with pytest.raises(OSError, match=r"cut\.ppm: .*(truncated|ends early)"):
        list(millrace.DataLoader(image_folder(tmp_path, PLAIN)))


def test_a_cut_off_file_loads_only_if_pillow_is_told_to(tmp_path, monkeypatch):
    file = tmp_path / "a/cut.jpg"
    file.parent.mkdir()
    Image.fromarray(pixels_of(4)).save(file)
    file.write_bytes(file.read_bytes()[:-300])
    with pytest.raises(OSError, match=str(file)):
        list(millrace.DataLoader(image_folder(tmp_path, PLAIN)))
    with pytest.raises(OSError, match=str(file)):
        list(millrace.DataLoader(WithPaths(tmp_path, PLAIN), num_workers=1))
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_same_batches(image_folder(tmp_path, PLAIN))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("sampler_drops", [False, True])
def test_a_distributed_sampler_gives_its_own_batches(folder, drop_last, sampler_drops):
    dataset = numbered(folder)
    for rank in range(3):
        sampler = data.DistributedSampler(dataset, 3, rank, seed=5, drop_last=sampler_drops)
        sampler.set_epoch(2)
        assert_same_batches(dataset, batch_size=3, sampler=sampler, drop_last=drop_last)


def test_a_distributed_sampler_resumes_on_other_ranks(folder):
    dataset = numbered(folder, transforms.Compose([transforms.RandomCrop(9), PLAIN]))

    def loaders(ranks):
        samplers = [data.DistributedSampler(dataset, ranks, rank) for rank in range(ranks)]
        return [millrace.DataLoader(dataset, 6 // ranks, sampler=one) for one in samplers]

    before, after = loaders(2), loaders(3)
    for loader in before:
        loader.sampler.set_epoch(4)
    steps = zip(*before, strict=True)
    next(steps)
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    for old, new in zip(steps, zip(*after, strict=True), strict=True):
        assert sorted(samples_of(old)) == sorted(samples_of(new))


def test_batch_samplers(folder):
    dataset = numbered(folder)
    assert_same_batches(dataset, batch_sampler=[[3], [1, 1, 0], [22, 5]])
    assert_same_batches(dataset, batch_sampler=data.BatchSampler(range(9), 4, True))


@pytest.mark.parametrize("has_generator", [False, True])
def test_a_random_sampler_and_random_python_resume_exactly(folder, has_generator, tmp_path):
    dataset = numbered(folder, transforms.Compose([transforms.RandomRotation(40), PLAIN]))

    def make(workers):
        generator = torch.Generator().manual_seed(workers) if has_generator else None
        sampler = data.WeightedRandomSampler([1] * 23, 30, generator=generator)
        return millrace.DataLoader(dataset, 4, sampler=sampler, num_workers=workers)

    loader, resumed = make(0), make(2)
    list(loader)
    batches = iter(loader)
    next(batches)
    torch.save(loader.state_dict(), tmp_path / "state.pt")
    resumed.load_state_dict(torch.load(tmp_path / "state.pt"))
    assert samples_of(resumed) == samples_of(batches)
    assert samples_of(resumed) == samples_of(loader)


def test_a_samplers_epoch_is_the_loaders(folder):
    dataset = numbered(folder, transforms.Compose([transforms.RandomCrop(9), PLAIN]))
    unbroken, restarted = (
        millrace.DataLoader(dataset, 4, sampler=data.DistributedSampler(dataset, 2, 0), seed=0)
        for _ in range(2)
    )
    for epoch in range(3):
        unbroken.sampler.set_epoch(epoch)
        expected = samples_of(unbroken)
    restarted.sampler.set_epoch(2)
    assert samples_of(restarted) == expected


def test_another_ranks_generator_is_not_taken_over(monkeypatch):
    def loader(rank):
        monkeypatch.setenv("RANK", str(rank))
        sampler = data.RandomSampler(range(9), generator=torch.Generator().manual_seed(rank))
        return millrace.DataLoader(range(9), sampler=sampler)

    monkeypatch.setenv("WORLD_SIZE", "2")
    state = loader(0).state_dict()
    loader(0).load_state_dict(state)
    with pytest.raises(millrace.InputError, match="save a state on each rank"):
        loader(1).load_state_dict(state)


def test_the_default_device_does_not_matter(folder):
    dataset = numbered(folder, transforms.Compose([PLAIN, transforms.RandomErasing()]))
    with torch.device("meta"):
        assert labels_of(millrace.DataLoader(dataset, 8)) == list(range(23))


def test_manual_seed_and_generator_decide_the_order(folder):
    def order(seed, generator=None):
        torch.manual_seed(seed)
        return labels_of(millrace.DataLoader(numbered(folder), 8, True, generator=generator))

    assert order(0) == order(0) != order(1)
    assert order(0, torch.Generator().manual_seed(7)) == order(1, torch.Generator().manual_seed(7))


def test_pytorchs_workers_can_fork_in_mid_epoch(folder):
    dataset = numbered(folder)
    seen = []
    for _, labels in millrace.DataLoader(dataset, 8):
        seen += labels.tolist()
        assert len(list(data.DataLoader(dataset, 8, num_workers=2))) == 3
    assert seen == list(range(23))
