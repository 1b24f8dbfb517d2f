"""The loader on Millrace's own data sets. It runs with and without PyTorch."""

import importlib.util
import itertools
import json
import os
import pickle
import random
from pathlib import Path

import millrace
import numpy as np
import pytest
from millrace import DataLoader, transforms
from support import AUGMENT, labels_of, numbered, pixels_of, png_of, samples_of, write_images


def noisy(tensor):
    return tensor + random.random() + float(np.random.rand())


def test_batches_are_tensors_or_else_arrays(folder):
    steps = [transforms.CenterCrop(24), transforms.ToTensor(), transforms.Normalize([0.5], [0.25])]
    dataset = millrace.Images(folder, transform=transforms.Compose(steps))
    loader = DataLoader(dataset, batch_size=10)
    batches = list(loader)
    library = "torch" if importlib.util.find_spec("torch") else "numpy"
    assert {type(part).__module__ for batch in batches for part in batch} == {library}
    assert [len(labels) for _, labels in batches] == [10, 10, 3]
    assert len(loader) == 3
    assert dataset.classes == ["class0", "class1", "class2"]
    assert labels_of(batches) == [0] * 8 + [1] * 8 + [2] * 7
    expected = (pixels_of(0)[:, 3:27].transpose(2, 0, 1) / 255 - 0.5) / 0.25
    np.testing.assert_allclose(batches[0][0][0], expected, atol=1e-6)
    one_by_one = [(label, np.asarray(image).tobytes()) for image, label in dataset]
    assert samples_of(batches) == one_by_one


def test_images_stay_bytes_without_a_conversion(folder):
    images, _ = next(iter(DataLoader(millrace.Images(folder))))
    assert np.array_equal(images, pixels_of(0).transpose(2, 0, 1)[None])
    assert np.asarray(images).dtype == np.uint8


def test_each_pass_is_the_next_epoch_and_a_function_of_the_seed(folder):
    loader = DataLoader(numbered(folder), 4, shuffle=True, seed=1)
    first, second = samples_of(loader), samples_of(loader)
    assert sorted(dict(first)) == sorted(dict(second)) == list(range(23))
    assert list(dict(first)) != list(dict(second))
    assert not set(first) & set(second)
    other = DataLoader(numbered(folder), 7, shuffle=True, seed=1, num_workers=1, cache="10M")
    other.set_epoch(1)
    assert samples_of(other) == second
    other.set_epoch(0)
    assert samples_of(other) == first
    assert samples_of(DataLoader(numbered(folder), 4, shuffle=True, seed=2)) != first


def test_a_sample_that_comes_again_is_augmented_anew(folder):
    samples = samples_of(DataLoader(numbered(folder), 4, sampler=[5, 5, 5, -1, 5], seed=0))
    assert [label for label, _ in samples] == [5, 5, 5, 22, 5]
    assert len(set(samples)) == 5


def test_kept_batches_are_never_overwritten(folder):
    loader = DataLoader(numbered(folder), 2, shuffle=True)
    kept, copies = [], []
    for _ in range(20):
        for number, (images, _) in enumerate(loader):
            if number % 2:
                kept.append(images[1:] if number < 11 else images)
                copies.append(np.asarray(kept[-1]).copy())
    del loader
    assert all(map(np.array_equal, kept, copies))


@pytest.mark.parametrize("steps", [AUGMENT, [*AUGMENT, noisy]], ids=["native", "python"])
@pytest.mark.parametrize("taken", [0, 1, 5, 6])
def test_a_state_resumes_exactly_on_other_workers(folder, steps, taken):
    unbroken = DataLoader(numbered(folder, *steps), 4, shuffle=True)
    list(unbroken)
    batches = iter(unbroken)
    for _ in range(taken):
        next(batches)
    state = json.loads(json.dumps(unbroken.state_dict()))
    expected = [samples_of(batches), samples_of(unbroken)]
    for workers in (0, 3):
        resumed = DataLoader(numbered(folder, *steps), 4, shuffle=True, num_workers=workers)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        if workers:
            resumed.set_epoch(1)
        assert [samples_of(resumed), samples_of(resumed)] == expected


def test_a_state_after_a_pass_begins_the_next(folder):
    loader, resumed = (DataLoader(numbered(folder), 4, shuffle=True) for _ in range(2))
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    assert samples_of(resumed) == samples_of(loader)


def test_a_state_resumes_on_other_ranks(folder):
    def ranks(count, state=None):
        dataset = numbered(folder)
        for rank in range(count):
            loader = DataLoader(dataset, 6 // count, True, seed=3, rank=rank, world_size=count)
            if state:
                loader.load_state_dict(state)
            yield loader

    def steps(loaders):
        return [samples_of(step) for step in zip(*loaders, strict=True)]

    whole = steps(ranks(1))
    two = list(ranks(2))
    for loader in two:
        next(iter(loader))
    assert two[0].state_dict() == two[1].state_dict()
    assert steps(ranks(3, two[0].state_dict())) == whole[1:]


def test_a_state_of_other_data_is_refused(folder, tmp_path):
    loader = DataLoader(numbered(folder), 4)
    next(iter(loader))
    other = DataLoader(numbered(write_images(tmp_path, 9)), 4)
    with pytest.raises(millrace.InputError, match="from 23 to 9"):
        other.load_state_dict(loader.state_dict())
    with pytest.raises(millrace.InputError, match="not the state"):
        other.load_state_dict({"_num_yielded": 3})


def test_the_launchers_variables_give_each_rank_its_share(folder, monkeypatch, capsys):
    monkeypatch.setenv("WORLD_SIZE", "3")
    shares = []
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        shares.append(labels_of(DataLoader(numbered(folder), 4, shuffle=True)))
    assert sorted(label for share in shares for label in share) == list(range(23))
    assert capsys.readouterr().err.count("pass world_size=1 to read all") == 1
    assert len(labels_of(DataLoader(numbered(folder), 4, world_size=1))) == 23


def test_a_look_on_one_rank_leaves_the_shares_whole(folder):
    loaders = [DataLoader(numbered(folder), 4, True, rank=rank, world_size=2) for rank in range(2)]
    for _ in range(3):
        next(iter(loaders[0]))
        assert sorted(labels_of(loaders[0]) + labels_of(loaders[1])) == list(range(23))
    assert len({tuple(labels_of([next(iter(loaders[0]))])) for _ in range(5)}) == 4


def test_passes_within_a_pass_or_after_loading_leave_its_state(folder):
    loader, resumed = (DataLoader(numbered(folder), 4, shuffle=True) for _ in range(2))
    batches = iter(loader)
    next(batches)
    list(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert samples_of(resumed) == samples_of(batches)
    assert samples_of(resumed) == samples_of(loader)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    next(iter(resumed))
    assert samples_of(resumed) == samples_of(batches)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loop_that_catches_an_error_goes_on_with_the_next_batch(workers):
    batches = iter(DataLoader[float]([1, 0, 2], num_workers=workers, collate_fn=lambda x: 2 / x[0]))
    assert next(batches) == 2
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == [1]


def test_equal_loaders_differ_on_ranks_too(folder, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for options in ({}, {"world_size": 1}):
        first, second = (samples_of(DataLoader(numbered(folder), 4, **options)) for _ in range(2))
        assert not set(first) & set(second)


def test_an_endless_sampler_is_refused():
    with pytest.raises(millrace.InputError, match="cycle has not ended"):
        iter(DataLoader(range(4), sampler=itertools.cycle(range(4))))


def test_the_data_set_cannot_be_replaced():
    with pytest.raises(ValueError, match="dataset"):
        DataLoader(range(4)).dataset = range(9)


def test_kept_labels_do_not_keep_their_images():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    loader = DataLoader([(np.ones(10**6, np.uint8), 1)] * 400, 2, num_workers=1)
    before = resident()
    labels = [labels for _, labels in loader]
    assert len(labels) == 200
    assert resident() - before < 10**8


def test_python_code_leaves_the_scripts_generators_alone(folder):
    loader = DataLoader(numbered(folder, *AUGMENT, noisy), 4, seed=0)
    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    list(loader)
    assert (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
    ) == before


@pytest.mark.parametrize("workers", [0, 2])
def test_any_data_set_and_collate_fn_run_as_python(workers):
    dataset = [{"x": np.full(3, number), "process": 0} for number in range(5)]
    batches = list(DataLoader(dataset, 2, num_workers=workers))
    assert [batch["x"][:, 0].tolist() for batch in batches] == [[0, 1], [2, 3], [4]]
    loader = DataLoader(range(4), 2, num_workers=workers, collate_fn=lambda _: os.getpid())
    assert (set(loader) == {os.getpid()}) == (workers == 0)
    assert "because of the data set range" in str(loader.verdict())


@pytest.mark.parametrize("workers", [0, 2])
def test_target_transform_is_applied(folder, workers):
    dataset = numbered(folder)
    plain = samples_of(DataLoader(dataset, 4, seed=0))
    dataset.target_transform = lambda label: -label
    changed = samples_of(DataLoader(dataset, 4, seed=0, num_workers=workers))
    assert changed == [(-label, image) for label, image in plain]


def test_a_transform_that_changes_between_epochs_is_followed(folder):
    dataset = numbered(folder)
    loader = DataLoader(dataset, 23)
    for size in (8, 20, 12):
        dataset.transform = transforms.Resize((size, 9))
        assert [images.shape for images, _ in loader] == [(23, 3, size, 9)]


@pytest.mark.parametrize(
    "damage", [b"", png_of(pixels_of(0))[:999], b"no image", None], ids=range(4)
)
def test_a_bad_file_raises_with_its_path_after_the_batches_before_it(tmp_path, damage):
    root = write_images(tmp_path / os.fsdecode(b"caf\xe9"), 9)
    loader, file = DataLoader(numbered(root), 2), root / "class1/004.png"
    file.unlink()
    if damage is not None:
        file.write_bytes(damage)
    batches = iter(loader)
    assert labels_of([next(batches), next(batches)]) == [0, 1, 2, 3]
    with pytest.raises(millrace.InputError) as raised:
        next(batches)
    assert str(file) in str(raised.value)
    assert loader.state_dict()["position"] == 4
    assert labels_of(batches) == [6, 7, 8]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("thrown", "caught"), [(KeyError, KeyError), (StopIteration, RuntimeError)]
)
def test_an_error_in_python_names_its_sample(folder, workers, thrown, caught):
    def fail(_):
        raise thrown("of mine")

    with pytest.raises(caught, match=r"python, sample 0: .*of mine"):
        list(DataLoader(numbered(folder, fail), 4, num_workers=workers))


def test_stop_iteration_in_collate_fn_is_no_end():
    with pytest.raises(millrace.Error, match="StopIteration"):
        list(DataLoader(range(4), collate_fn=lambda _: next(iter([]))))


def test_a_dead_worker_is_reported():
    loader = DataLoader(range(4), num_workers=1, collate_fn=lambda _: os._exit(7))
    with pytest.raises(millrace.Error, match="a worker process has ended"):
        list(loader)


def test_images_of_several_sizes_are_refused(folder):
    with pytest.raises(millrace.InputError, match=r"\.png is .* crop or resize them to one size"):
        list(DataLoader(millrace.Images(folder), 4))


@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_size": 0},
        {"batch_size": None},
        {"num_workers": -1},
        {"shuffle": True, "sampler": [0]},
        {"batch_size": 2, "batch_sampler": [[0]]},
        {"rank": 2, "world_size": 2},
        {"rank": 1},
        {"cache": "much"},
        {"timeout": -1},
    ],
)
def test_wrong_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=list(arguments)[-1]):
        DataLoader(range(4), **arguments)


def test_no_samples_make_no_batches():
    assert list(DataLoader([], 4, shuffle=True)) == []
    assert list(DataLoader(range(3), 4, drop_last=True)) == []


def test_a_loader_can_be_pickled(folder):
    loader = DataLoader(numbered(folder), 4, shuffle=True)
    list(loader)
    assert samples_of(pickle.loads(pickle.dumps(loader))) == samples_of(loader)


def test_opening_errors_name_the_arguments(folder, tmp_path):
    with pytest.raises(millrace.InputError, match="has no split 'val', only train"):
        millrace.Images(folder, "val")
    with pytest.raises(millrace.InputError, match="absent"):
        millrace.Images(tmp_path / "absent")
    with pytest.raises(millrace.InputError, match="background="):
        millrace.Images(folder, background="plaid")


def test_what_is_left_out_is_told_as_plain_text(tmp_path, capfd):
    (write_images(tmp_path, 6) / "class0/café\x1b[2J.doc").write_text("no image")
    assert len(millrace.Images(tmp_path)) == 6
    told = capfd.readouterr().err
    assert "left out" in told
    assert "café" in told
    assert "\x1b" not in told


def test_tokens_are_windows_with_their_next_tokens(tmp_path, monkeypatch):
    monkeypatch.setenv("MILLRACE_CACHE", str(tmp_path / "cache"))
    text = "".join(f"línea {number}\n" for number in range(100))
    (tmp_path / "book.txt").write_text(text, encoding="utf-8")
    train, val = (millrace.Tokens(tmp_path / "book.txt", 16, split) for split in ("train", "val"))
    ids, targets = next(iter(DataLoader(train, 3)))
    assert train.decode(ids.flatten()) == text[:48]
    assert train.decode(targets.flatten()) == text[1:49]
    assert train.encode(text[:16]) == train[0][0].tolist()
    assert train.vocab_size == len(set(text)) + 4
    ((_, targets),) = DataLoader(val, 100)
    assert np.array_equal(targets[-1], val[-1][1])
    assert targets[-1, -1] == -100
    assert text.endswith(val.decode(targets.flatten()))


def test_the_verdict_names_the_python_stage_and_its_cause(folder, tmp_path, slow):
    loader = DataLoader(numbered(folder, *AUGMENT, slow), 4)
    with pytest.raises(millrace.Error, match="no verdict"):
        loader.verdict()
    batches = iter(loader)
    next(batches)
    assert loader.verdict().rate > 0
    list(batches)
    verdict = loader.verdict()
    assert verdict.stage == "python"
    assert 0.99 < verdict.waited <= 1
    assert any("num_workers" in cure.text for cure in verdict.cures)
    assert any("Make the transform slow faster" in cure.text for cure in verdict.cures)
    assert "because of the transform slow" in str(verdict)
    assert verdict.cause in loader.report(tmp_path / "report.html")
    assert "the transform slow" in (tmp_path / "report.html").read_text()


def test_the_verdict_blames_no_stage_while_input_keeps_up(folder, slow):
    loader = DataLoader(numbered(folder), 4)
    for batch in loader:
        slow(batch)
    verdict = loader.verdict()
    assert (verdict.stage, verdict.cures) == (None, [])
    assert verdict.waited < 0.01
    assert verdict.rate == pytest.approx(23 / 6 / 3600, rel=0.01)
