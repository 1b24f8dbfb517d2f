"""Leaving, forking, exiting and Ctrl-C. Each would hang or crash its script if it went wrong."""

import os
import signal
import subprocess

import pytest
from support import run_script, script_command

START = """
import gc, os, sys, threading, time
import millrace
from support import AUGMENT, numbered, samples_of

def make(workers=0, python=False, **options):
    steps = [*AUGMENT, *([lambda image: image] * python)]
    return millrace.DataLoader(numbered(sys.argv[1], *steps), 2, True, seed=0,
                               num_workers=workers, **options)

class Stuck:
    def __len__(self): return 8
    def __getitem__(self, index):
        print("waiting", os.getpid(), flush=True)
        time.sleep(1000)
"""

KINDS = ["", "workers=2, python=True", "python=True"]


@pytest.mark.parametrize("kind", KINDS)
def test_leaving_a_loop_frees_its_threads_files_and_workers(folder, kind):
    code = f"""
def held():
    children = open(f"/proc/self/task/{{os.getpid()}}/children").read().split()
    return len(os.listdir("/proc/self/fd")), children

gc.disable()
list(make({kind}))
before, threads = held(), len(os.listdir("/proc/self/task"))
for turn in range(30):
    for number, batch in enumerate(make({kind})):
        if number == turn % 13:
            break
    iter(make({kind}))
assert held() == before, (held(), before)
assert len(os.listdir("/proc/self/task")) < threads + os.cpu_count() + 10
"""
    run_script(START + code, folder)


@pytest.mark.parametrize("kind", KINDS)
def test_a_script_can_end_in_mid_epoch(folder, kind):
    code = f"""
batches = iter(make({kind}))
next(batches)
begun = threading.Event()
def forever():
    while True:
        for batch in make({kind}):
            begun.set()
threading.Thread(target=forever, daemon=True).start()
begun.wait()
print("done")
"""
    assert run_script(START + code, folder) == "done\n"


@pytest.mark.parametrize("kind", KINDS)
def test_both_sides_of_a_fork_go_on_with_the_epoch(folder, kind):
    code = f"""
reference = make({kind})
expected, following = samples_of(reference), samples_of(reference)
for taken in range(8):
    loader = make({kind})
    batches = iter(loader)
    first = samples_of([next(batches) for _ in range(taken)])
    child = os.fork()
    if child == 0 and taken % 2:
        sys.exit(0)
    assert first + samples_of(batches) == expected
    assert samples_of(loader) == following
    if child == 0:
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""
    run_script(START + code, folder)


def test_forks_on_one_thread_change_no_batch_on_another(folder):
    code = """
expected, results = samples_of(make()), []
thread = threading.Thread(target=lambda: results.extend(samples_of(make()) for _ in range(40)))
thread.start()
while thread.is_alive():
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
assert results == [expected] * 40
"""
    run_script(START + code, folder)


def test_two_loaders_with_workers_run_side_by_side(folder):
    code = """
pairs = list(zip(make(2, True), make(1, True), strict=True))
assert samples_of(one for one, _ in pairs) == samples_of(other for _, other in pairs)
"""
    run_script(START + code, folder)


def test_other_threads_run_while_the_loop_waits():
    code = """
answered = os.pipe()
asked = os.pipe()
def collate(samples):
    os.write(asked[1], b"?")
    return os.read(answered[0], 1)
def answer():
    os.read(asked[0], 1)
    os.write(answered[1], b"!")
threading.Thread(target=answer).start()
assert list(millrace.DataLoader([0], num_workers=1, collate_fn=collate)) == [b"!"]
"""
    run_script(START + code)


def test_the_timeout_ends_a_wait():
    code = """
try:
    list(millrace.DataLoader(Stuck(), num_workers=1, timeout=0.2))
except RuntimeError as error:
    print(error)
"""
    assert "timed out" in run_script(START + code)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_ends_a_wait_and_no_worker_outlives_its_script(stop):
    command = script_command(START + "list(millrace.DataLoader(Stuck(), num_workers=1))")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as script:
        script.stdout.readline()
        os.kill(script.pid, stop)
        # The pipes close only once the worker has ended too.
        _, errors = script.communicate(timeout=120)
    assert script.returncode == -stop
    assert (b"KeyboardInterrupt" in errors) == (stop == signal.SIGINT)


def test_ctrl_c_and_exit_do_not_wait_for_a_stuck_stage(folder):
    pytest.importorskip("torchvision")
    code = """
import PIL.Image, torchvision
def stuck(*_):
    os.kill(os.getpid(), 2)
    while True:
        time.sleep(0.001)
PIL.Image.open = stuck
dataset = torchvision.datasets.ImageFolder(sys.argv[1], torchvision.transforms.ToTensor())
dataset.samples = [(sys.executable, 0)]
try:
    list(millrace.DataLoader(dataset))
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run_script(START + code, folder) == "interrupted\n"


def test_ctrl_c_at_any_moment_loses_no_more_than_the_batch_in_hand(folder):
    code = """
expected = [samples_of([batch]) for batch in make()]
for line in range(1, 60):
    batches, seen, left = iter(make()), [], [line]
    def interrupt(frame, event, _):
        left[0] -= event == "line"
        if left[0] == 0:
            raise KeyboardInterrupt
        return interrupt
    sys.settrace(interrupt)
    try:
        seen.append(next(batches))
    except KeyboardInterrupt:
        pass
    sys.settrace(None)
    seen = [samples_of([batch]) for batch in (*seen, *batches)]
    assert seen in (expected, expected[1:]), line
"""
    run_script(START + code, folder)
