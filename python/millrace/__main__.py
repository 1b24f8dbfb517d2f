"""The `millrace` command: this process becomes the program that the package holds.

The wheel has this file a second time, outside the package, so that the command imports none of it.
"""

import os
import signal
import sys
from importlib.util import find_spec
from typing import NoReturn


def main() -> NoReturn:
    spec = find_spec("millrace")
    if spec is None or spec.origin is None:
        sys.exit("millrace: the Python package is missing; install it again")
    package = os.path.dirname(spec.origin)
    program = os.path.join(package, "_runtime", "bin", "millrace")

    # The program looks for NVIDIA's wheels along this path. An environment need not be active.
    neighbours = os.path.dirname(package)
    if os.path.isdir(os.path.join(neighbours, "nvidia")):
        folders = [os.environ.get("PYTHONPATH"), neighbours]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)

    # The program repeats its name in the commands that it suggests.
    name = program if __name__ == "__main__" else sys.argv[0]
    try:
        os.execv(program, [name, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"millrace: cannot start {program}: {error.strerror}; install the package again")


if __name__ == "__main__":
    main()
