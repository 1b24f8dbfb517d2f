"""`Images` on shards: compressed tars, which go through the cache as remote ones do."""

import gzip
import io
import pickle
import tarfile

import millrace
import numpy as np
import pytest
from millrace import transforms
from support import labels_of, pixels_of, png_of, run_script, samples_of, write_images

COUNT = 600
PLAIN = transforms.Compose([transforms.CenterCrop(16), transforms.ToTensor()])


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Image n is in class n % 3. They are about 2.4 MB, in 60 shards."""
    root = tmp_path_factory.mktemp("shards")
    for shard in range(COUNT // 10):
        with tarfile.open(root / f"train-{shard:03}.tar.gz", "w:gz") as tar:
            for number in range(10 * shard, 10 * shard + 10):
                fields = {"cls": b"%d" % (number % 3), "png": png_of(pixels_of(number))}
                for field, content in fields.items():
                    member = tarfile.TarInfo(f"{number:03}.{field}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
    return root


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MILLRACE_CACHE", str(tmp_path / "cache"))


def numbered(shards, **options):
    images = millrace.Images(shards, transform=PLAIN, **{"shard_cache": "1M", **options})
    images.targets = np.arange(len(images))
    return images


def most_shards_open(order):
    """Those that have begun and not ended, at the worst place."""
    places = [np.flatnonzero(np.array(order) // 10 == shard) for shard in range(COUNT // 10)]
    return max(sum(one[0] <= place <= one[-1] for one in places) for place in range(len(order)))


def test_shards_give_the_samples_of_a_folder(shards, tmp_path):
    folder = millrace.Images(write_images(tmp_path / "folder", COUNT), transform=PLAIN)
    listed = millrace.Images(f"{shards}/train-{{000..059}}.tar.gz", transform=PLAIN)
    assert sorted(samples_of(millrace.DataLoader(listed, 32, shuffle=True))) == sorted(
        samples_of(millrace.DataLoader(folder, 32))
    )


def test_held_out_shards_open_alone_under_their_own_split(shards, tmp_path):
    folder = tmp_path / "pets"
    folder.mkdir()
    for split in ("test", "val"):
        shard = folder / f"{split}-000.tar.gz"
        shard.write_bytes((shards / "train-000.tar.gz").read_bytes())
        assert len(millrace.Images(folder, split)) == len(millrace.Images(shard, split)) == 10
    with pytest.raises(millrace.InputError, match="has no split 'test', only val"):
        millrace.Images(shard, "test")
    with pytest.raises(millrace.InputError, match="has no split 'val', only train"):
        millrace.Images(shards / "train-000.tar.gz", "val")


def test_an_epoch_keeps_to_the_window_and_has_each_sample_once(shards):
    loader = millrace.DataLoader(numbered(shards, shuffle_window=50), 32, shuffle=True, seed=0)
    first, second = labels_of(loader), labels_of(loader)
    assert sorted(first) == sorted(second) == list(range(COUNT))
    assert first != second
    assert most_shards_open(first) == most_shards_open(second) == 5


def test_an_epoch_resumes_on_other_ranks_with_the_same_batches(shards):
    def loader(batch_size, **ranks):
        images = pickle.loads(pickle.dumps(numbered(shards)))
        return millrace.DataLoader(images, batch_size, shuffle=True, seed=0, **ranks)

    whole = [labels.tolist() for _, labels in loader(24)]
    broken = loader(24)
    for _ in zip(range(7), broken, strict=False):
        state = broken.state_dict()
    ranks = [loader(8, rank=rank, world_size=3) for rank in range(3)]
    for one in ranks:
        one.load_state_dict(state)
    steps = [sorted(labels_of(step)) for step in zip(*ranks, strict=True)]
    assert steps == [sorted(step) for step in whole[7:]]


def test_the_window_cannot_change_within_an_epoch(shards):
    loader = millrace.DataLoader(numbered(shards, shuffle_window=50), 32, shuffle=True)
    for _ in zip(range(2), loader, strict=False):
        state = loader.state_dict()
    other = millrace.DataLoader(numbered(shards, shuffle_window=60), 32, shuffle=True)
    with pytest.raises(millrace.InputError, match="shuffle_window has changed from 50 to 60"):
        other.load_state_dict(state)


def test_the_blocks_cannot_change_within_an_epoch(tmp_path):
    with tarfile.open(tmp_path / "plain.tar", "w") as tar:
        tar.add(write_images(tmp_path / "folder", COUNT), "train")
    (tmp_path / "packed.tar.gz").write_bytes(gzip.compress((tmp_path / "plain.tar").read_bytes()))
    plain, packed = (
        millrace.DataLoader(numbered(path, shuffle_window=200, shard_cache="1G"), 32, shuffle=True)
        for path in (tmp_path / "plain.tar", tmp_path / "packed.tar.gz")
    )
    for _ in zip(range(2), plain, strict=False):
        state = plain.state_dict()
    with pytest.raises(millrace.InputError, match="compression or grouping of the shards"):
        packed.load_state_dict(state)


def test_ranks_with_other_windows_are_refused(shards):
    torch = pytest.importorskip("torch")
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        first, alike, other = (
            millrace.DataLoader(
                numbered(shards, shuffle_window=window), 32, True, seed=0, rank=rank, world_size=3
            )
            for rank, window in enumerate([50, 50, 60])
        )
        assert len(labels_of(first)) == len(labels_of(alike)) == COUNT // 3
        with pytest.raises(millrace.InputError, match="give all ranks the same shards"):
            labels_of(other)
    finally:
        torch.distributed.destroy_process_group()


def test_a_window_that_the_cache_cannot_hold_is_refused(shards):
    with pytest.raises(millrace.InputError, match="set shard_cache= to"):
        labels_of(millrace.DataLoader(numbered(shards, shuffle_window=500), 32, shuffle=True))


def test_a_subset_with_a_distributed_sampler_keeps_to_the_window(shards):
    torch = pytest.importorskip("torch")
    kept = np.random.default_rng(0).permutation(COUNT)[:570].tolist()
    subset = torch.utils.data.Subset(numbered(shards, shuffle_window=50), kept)
    shares = []
    for rank in range(2):
        sampler = torch.utils.data.DistributedSampler(subset, 2, rank)
        shares.append(labels_of(millrace.DataLoader(subset, 15, sampler=sampler)))
    order = [sample for pair in zip(*shares, strict=True) for sample in pair]
    assert sorted(order) == sorted(kept)
    assert most_shards_open(order) == 5


@pytest.mark.parametrize("call", ['Images(at + "a.tar")', 'Tokens(at + "a.jsonl", 8)'])
def test_ctrl_c_ends_the_opening_of_a_data_set(call):
    code = f"""
import os, signal, socket, threading, millrace
os.environ["MILLRACE_OFFLINE"] = "0"
server = socket.create_server(("127.0.0.1", 0))
at = "http://127.0.0.1:%d/" % server.getsockname()[1]
def never_answer():
    connection = server.accept()
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait()
threading.Thread(target=never_answer, daemon=True).start()
try:
    millrace.{call}
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run_script(code) == "interrupted\n"
