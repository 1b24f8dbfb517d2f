"""wheel_user.py [--global] PACKAGE...: imports and uses each in turn, and then uses all again.

With --global, every extension module puts its libraries' symbols into the global scope.
"""

import contextlib
import importlib
import io
import os
import sys
import tempfile
from pathlib import Path
from types import ModuleType

# Plain colours, in a format for each decoder: libjpeg, libpng, OpenCV and libheif.
IMAGES = Path(__file__).with_name("wheel_images")
# The same files, in a column `image`, with their folders' names in `label`.
PARQUET = IMAGES.with_suffix(".parquet")
COLOURS = [(0, 0, 255), (255, 0, 0)]


def use_millrace(millrace: ModuleType) -> None:
    import numpy

    # The loader would import PyTorch ahead of its turn. While that is hidden, it gives arrays.
    hidden = sys.modules.setdefault("torch", None) is None
    transforms = millrace.transforms
    transform = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])
    for data in (IMAGES, PARQUET):
        images = millrace.Images(data, transform=transform)
        [(pixels, labels)] = millrace.DataLoader(images, batch_size=4)
        assert not hidden or isinstance(pixels, numpy.ndarray)
        assert labels.tolist() == [0, 0, 1, 1]
        expected = numpy.array([COLOURS[label] for label in labels.tolist()]) / 255
        assert numpy.abs(numpy.asarray(pixels) - expected[:, :, None, None]).max() < 0.02
    if hidden:
        del sys.modules["torch"]


def use_torch(torch: ModuleType) -> None:
    import torchvision

    pixels = torchvision.io.decode_image(str(IMAGES / "train/blue/plain.jpg")) / 255
    layer = torch.nn.Conv2d(3, 8, 3)
    layer(pixels.expand(16, -1, -1, -1)).sum().backward()
    assert layer.bias.grad.tolist() == [16 * 14 * 14] * 8
    # Its C++ exceptions must still find their handlers.
    with contextlib.suppress(RuntimeError):
        torch.zeros(2).view(3)


def use_cv2(cv2: ModuleType) -> None:
    pixels = cv2.resize(cv2.imread(str(IMAGES / "train/blue/plain.jpg")), (512, 512))
    for suffix in (".jpg", ".png", ".tiff"):
        again = cv2.imdecode(cv2.imencode(suffix, pixels)[1], cv2.IMREAD_COLOR)
        assert again[..., 0].min() > 250


def use_h5py(h5py: ModuleType) -> None:
    stored = io.BytesIO()
    with h5py.File(stored, "w") as file:
        file.create_dataset("numbers", data=range(1000), compression="gzip")
    with h5py.File(stored) as file:
        assert file["numbers"][:].tolist() == list(range(1000))


def use_pyarrow(pyarrow: ModuleType) -> None:
    parquet = importlib.import_module("pyarrow.parquet")
    assert parquet.read_table(PARQUET)["label"].to_pylist() == ["blue", "blue", "red", "red"]
    with contextlib.suppress(pyarrow.ArrowInvalid):
        parquet.read_table(__file__)


def main(names: list[str]) -> None:
    if names[0] == "--global":
        sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
        names = names[1:]
    uses = {
        "millrace": use_millrace,
        "torch": use_torch,
        "cv2": use_cv2,
        "h5py": use_h5py,
        "pyarrow": use_pyarrow,
    }
    for name in names * 2:
        uses[name](importlib.import_module(name))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["MILLRACE_CACHE"]:
        main(sys.argv[1:])
