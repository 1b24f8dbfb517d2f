"""Real processes under torchrun, with and without Accelerate."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

START = """
import itertools, json, os, sys, torch, millrace
from support import labels_of, numbered, samples_of
dataset = numbered(sys.argv[1])
def tell(result):
    with open(f"{sys.argv[2]}/{os.environ['RANK']}.json", "w") as file:
        json.dump(result, file)
"""


def launch(ranks, *command):
    environment = {**os.environ, "ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo"}
    environment["PYTHONPATH"] += f":{Path(__file__).parent}"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks)]
    torchrun += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    torchrun += ["--local-addr", "127.0.0.1", *map(str, command)]
    done = subprocess.run(torchrun, env=environment, capture_output=True, text=True, timeout=800)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def on_ranks(folder, tmp_path):
    def run(ranks, code):
        (tmp_path / "script.py").write_text(START + textwrap.dedent(code))
        launch(ranks, tmp_path / "script.py", folder, tmp_path)
        return [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks)]

    return run


def test_torchrun(on_ranks):
    code = """
    early = millrace.DataLoader(dataset, 11, shuffle=True)
    if os.environ["RANK"] == "0":
        next(iter(early))
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(torch.distributed.get_rank())
    results = []
    for loader in (early, millrace.DataLoader(dataset, 11)):
        batches = []
        for batch in loader:
            torch.distributed.barrier()
            batches.append(batch)
        results.append([len(loader), len(batches), labels_of(batches)])
    def order(seed):
        torch.manual_seed(seed + torch.distributed.get_rank())
        return labels_of(millrace.DataLoader(dataset, 11, shuffle=True))
    assert order(10) == order(10) != order(20)
    own = millrace.DataLoader(dataset, 11, shuffle=True, seed=torch.distributed.get_rank())
    results.append([2, 2, labels_of(own)])
    tell(results)
    torch.distributed.destroy_process_group()
    """
    for first, second in zip(*on_ranks(2, code), strict=True):
        assert first[:2] == second[:2] == [2, 2]
        assert sorted(first[2] + second[2]) == list(range(23))


@pytest.mark.parametrize("ranks", [1, 3])
def test_accelerate_treats_it_as_its_own(on_ranks, ranks):
    code = """
    import accelerate
    results = []
    for split in (False, True):
        config = accelerate.DataLoaderConfiguration(split_batches=split)
        accelerator = accelerate.Accelerator(dataloader_config=config)
        accelerator.gradient_accumulation_steps = 3
        for kind in (torch.utils.data.DataLoader, millrace.DataLoader):
            loader = accelerator.prepare(kind(dataset, 6))
            own, gathered, syncs = [], [], []
            skipping = accelerate.skip_first_batches(loader, 1)
            skipping.set_epoch(3)
            for _, labels in itertools.chain(loader, skipping):
                with accelerator.accumulate():
                    syncs.append(accelerator.sync_gradients)
                own.append(labels.tolist())
                gathered += accelerator.gather_for_metrics(labels).tolist()
            results.append([gathered, len(loader), loader.total_batch_size, own, syncs])
    torch.manual_seed(accelerator.process_index)
    accelerator = accelerate.Accelerator()
    class Batches(torch.utils.data.BatchSampler):
        pass
    class Marked(list):
        def set_epoch(self, epoch):
            self.epoch = epoch
    marked = Marked(dataset)
    generator = torch.Generator().manual_seed(accelerator.process_index)
    drawn = torch.utils.data.RandomSampler(dataset, generator=generator)
    batches = Batches(drawn, 2, False)
    for options in ({"shuffle": True}, {"sampler": drawn}, {"batch_sampler": batches}):
        loader = millrace.DataLoader(marked, **options)
        if accelerator.is_main_process and "shuffle" in options:
            next(iter(loader))
        loader = accelerator.prepare(loader)
        for _ in range(2):
            seen = [one for _, labels in loader for one in accelerator.gather_for_metrics(labels)]
            assert sorted(seen) == list(range(23)) != seen
    assert marked.epoch == 1
    assert not accelerator.gradient_state.in_dataloader
    tell(results)
    accelerator.end_training()
    """
    for theirs, ours, theirs_split, ours_split in on_ranks(ranks, code):
        assert ours == theirs
        assert ours_split == theirs_split
        assert ours[0][:23] == list(range(23))


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_accelerate_script_learns_with_one_line_changed(real_data, tmp_path, ranks):
    script = (Path(__file__).parent / "accelerate_script.py").read_text()
    line = "from torch.utils.data import DataLoader"
    assert script.count(line) == 1
    (tmp_path / "train.py").write_text(script.replace(line, "from millrace import DataLoader"))
    output = launch(ranks, tmp_path / "train.py", real_data("imagenette-subset"), 3)
    last = json.loads(output[output.rindex("{") :])
    assert last["scored"] == 500
    assert last["accuracy"] > 0.25
