"""device="cuda". With no GPU, PyTorch's stream and pinning calls are mocks that record."""

import contextlib

import millrace
import pytest
import torch
from millrace import _delivery, _iteration
from torch_support import image_folder
from torchvision.transforms import v2

STEPS = [
    v2.RandomResizedCrop((12, 20)),
    v2.ToImage(),
    v2.ToDtype(torch.float32, True),
    v2.RandomErasing(value=[0.1, 0.2, 0.3]),
    v2.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4]),
    v2.RandomErasing(),
]


def epochs(dataset, **options):
    loader = millrace.DataLoader(dataset, 2, shuffle=True, seed=0, **options)
    return [batch for _ in range(3) for batch in loader]


class RecordingCuda:
    """Its device is the CPU, on which the same ops run."""

    def __init__(self, monkeypatch):
        self.calls, self.current, self.pinned = [], "current", set()
        empty, to = torch.empty, torch.Tensor.to

        def pinned(tensor):
            self.pinned.add(tensor.untyped_storage().data_ptr())
            return tensor

        def allocate(*sizes, pin_memory=False, **options):
            return pinned(empty(*sizes, **options)) if pin_memory else empty(*sizes, **options)

        def move(tensor, *where, **options):
            if "non_blocking" not in options:
                return to(tensor, *where, **options)
            assert options["non_blocking"]
            assert tensor.untyped_storage().data_ptr() in self.pinned
            self.calls.append(("copy", self.current, tensor.dtype))
            return tensor.clone()

        def deliver(plan, *_):
            return _delivery.CudaDelivery(plan, torch.device("cpu"), "side")

        monkeypatch.setattr(torch, "empty", allocate)
        monkeypatch.setattr(torch.Tensor, "to", move)
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: pinned(tensor.clone()))
        monkeypatch.setattr(
            torch.Tensor, "record_stream", lambda _, s: self.calls.append(("use", s))
        )
        monkeypatch.setattr(torch.cuda, "stream", self.stream)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: self)
        monkeypatch.setattr(_iteration, "delivery_for", deliver)

    @contextlib.contextmanager
    def stream(self, stream):
        self.current = stream
        yield
        self.current = "current"

    def wait_stream(self, stream):
        self.calls.append(("wait", stream))


def test_bytes_are_copied_on_a_side_stream_and_expanded_to_the_same_values(folder, monkeypatch):
    dataset = image_folder(folder, v2.Compose(STEPS))
    expected = epochs(dataset)
    cuda = RecordingCuda(monkeypatch)
    batches = epochs(dataset)
    torch.testing.assert_close(batches, expected, rtol=0, atol=0, check_stride=True)
    table = ("copy", "side", torch.float32)
    step = [("copy", "side", torch.uint8), ("wait", "side"), ("use", cuda)]
    step.append(("copy", "current", torch.int64))
    assert [call for call in cuda.calls if call != table] == step * len(expected)
    assert cuda.calls.count(table) == 3


def test_the_graph_writes_into_pinned_memory(folder, monkeypatch):
    dataset = image_folder(folder, v2.Compose([v2.Resize((700, 700)), v2.ToImage()]))
    RecordingCuda(monkeypatch)
    copied, pin = [], torch.Tensor.pin_memory
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda one: copied.append(one.numel()) or pin(one)
    )
    assert len(list(millrace.DataLoader(dataset, 2))) == 12
    assert sum(size > 10**6 for size in copied) <= 4


def test_only_what_can_be_pinned_is(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda _: "pinned")
    parts = [torch.ones(2, device="meta"), torch.ones(1).expand(3), torch.eye(2).to_sparse()]
    placed = _delivery.Delivery(None, None, pins=True).place([torch.ones(2), *parts])
    assert placed[0] == "pinned"
    assert all(one is other for one, other in zip(placed[1:], parts, strict=True))


def test_noise_is_drawn_on_the_device_by_each_samples_key(folder, monkeypatch):
    dataset = image_folder(folder, v2.Compose([*STEPS[:3], v2.RandomErasing(1, value="random")]))
    on_host = torch.cat([images for images, _ in epochs(dataset)])
    RecordingCuda(monkeypatch)
    first, second = (torch.cat([images for images, _ in epochs(dataset)]) for _ in range(2))
    assert torch.equal(first, second)
    noise = first[first != on_host]
    assert 0.1 < len(noise) / first.numel() < 0.25
    assert abs(noise.mean()) < 0.05
    assert abs(noise.std() - 1) < 0.05


def test_other_devices_get_finished_batches(folder):
    for dataset in (image_folder(folder, v2.Compose(STEPS)), [(torch.ones(2), 1)] * 2):
        images, labels = next(iter(millrace.DataLoader(dataset, 2, device="meta")))
        assert images.is_meta
        assert labels.is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
@pytest.mark.parametrize("last", [[], [torch.neg]], ids=["native", "python"])
def test_a_gpu_gets_the_hosts_values(folder, last):
    dataset = image_folder(folder, v2.Compose([*STEPS, *last]))
    on_gpu = epochs(dataset, device="cuda")
    assert all(part.is_cuda for batch in on_gpu for part in batch)
    torch.testing.assert_close(on_gpu, epochs(dataset), rtol=0, atol=0, check_device=False)
    assert all(part.is_pinned() for batch in epochs(dataset, pin_memory=True) for part in batch)
