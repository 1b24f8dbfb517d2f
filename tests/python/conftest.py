import os
import random
import secrets
import sys
import time
from pathlib import Path

import pytest
from support import write_images


@pytest.fixture(autouse=True)
def repeatable_entropy(monkeypatch):
    """Two loaders without a seed could otherwise draw the same crop now and then."""
    monkeypatch.setattr(secrets, "randbits", random.Random(0).getrandbits)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """23 images of several sizes, in three classes."""
    return write_images(tmp_path_factory.mktemp("images"), 23)


@pytest.fixture
def real_data():
    def find(name):
        path = Path(os.environ.get("MILLRACE_TEST_DATA", "/nonexistent")) / name
        if not path.exists():
            pytest.skip(f"MILLRACE_TEST_DATA has no {name}")
        return path

    return find


@pytest.fixture
def slow(monkeypatch):
    """A transform, or a step, that takes an hour of the loader's clock and no real time."""
    clock, hours = time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 3600 * len(hours))

    def slow(image):
        hours.append(1)
        return image

    return slow


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
