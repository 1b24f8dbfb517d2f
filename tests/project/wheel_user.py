"""wheel_user.py [--global] PACKAGE...: imports and uses each in turn, and then uses all again.

With --global, every extension module puts its libraries' symbols into the global scope.
"""

import contextlib
import importlib
import io
import os
import sys
from pathlib import Path
from types import ModuleType

# Plain colours, in a format for each decoder: libjpeg, libpng, OpenCV and libheif.
IMAGES = Path(__file__).with_name("wheel_images")
COLOURS = [(0, 0, 255), (255, 0, 0)]


def use_millrace(millrace: ModuleType) -> None:
    import numpy

    # The loader would import PyTorch ahead of its turn. While that is hidden, it gives arrays.
    hidden = sys.modules.setdefault("torch", None) is None
    transforms = millrace.transforms
    transform = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])
    images = millrace.Images(IMAGES, transform=transform)
    [(pixels, labels)] = millrace.DataLoader(images, batch_size=4)
    if hidden:
        del sys.modules["torch"]
        assert isinstance(pixels, numpy.ndarray)
    assert labels.tolist() == [0, 0, 1, 1]
    expected = numpy.array([COLOURS[label] for label in labels.tolist()])[:, :, None, None] / 255
    assert numpy.abs(numpy.asarray(pixels) - expected).max() < 0.02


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


def main(names: list[str]) -> None:
    if names[0] == "--global":
        sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
        names = names[1:]
    uses = {"millrace": use_millrace, "torch": use_torch, "cv2": use_cv2, "h5py": use_h5py}
    for name in names * 2:
        uses[name](importlib.import_module(name))


if __name__ == "__main__":
    main(sys.argv[1:])
