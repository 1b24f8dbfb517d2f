#!/usr/bin/env bash
# wheel_neighbours_test.sh WHEEL_FOLDER conda|pypi: the wheel in one process with PyTorch, OpenCV and
# h5py from that source, and PyPI's pyarrow. MILLRACE_PYPI_PYTHON names a Python that has PyPI's
# builds of the three already.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/wheel_checks.sh"

need_environment wheel_neighbours scripts/environments/wheel_neighbours.yml
conda=$deps/wheel_neighbours
python=${MILLRACE_PYPI_PYTHON-}
if [[ $2 == conda ]]; then
  python=$conda/bin/python
elif [[ -z $python ]]; then
  # The machine's own Python, if it will do, since that comes with the machine's older libstdc++.
  { python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' && python3 -m venv "$scratch/venv"; } ||
    "$deps/wheel/bin/python" -m venv --clear "$scratch/venv"
  python=$scratch/venv/bin/python
  "$python" -m pip install --quiet torch torchvision opencv-python-headless h5py
fi
packages=$scratch/packages
"$python" -m pip install --quiet --no-deps --target "$packages" "$(newest_wheel "$1")"
"$python" -m pip install --quiet --no-deps --target "$scratch/arrow" pyarrow

# use [VARIABLE=VALUE...] -- PACKAGE...
use() {
  local variables=()
  while [[ $1 != -- ]]; do variables+=("$1") && shift; done
  bare PYTHONPATH="$packages:$scratch/arrow" "${variables[@]}" "$python" "$user_script" "${@:2}" ||
    wrong "failed with ${variables[*]} $*"
}

case_every_order_of_import_works() {
  local order
  while read -ra order; do use -- "${order[@]}"; done < <("$python" -c '
import itertools
for order in itertools.permutations(["millrace", "torch", "cv2", "h5py"]): print(*order)')
}

case_pyarrow_works_before_and_after() {
  use -- pyarrow millrace
  use -- millrace pyarrow
  use -- torch pyarrow cv2 millrace
}

case_a_preloaded_allocator_works() {
  local allocator
  for allocator in libjemalloc.so.2 libtcmalloc.so.4; do
    use LD_PRELOAD="$conda/lib/$allocator" -- millrace torch cv2 h5py
    use LD_PRELOAD="$conda/lib/$allocator" -- h5py cv2 torch millrace
  done
}

# Lines of "USER OWNER SYMBOL" in the loader's logs, where one of the two files is the wheel's.
crossings() {
  sed -nE "\\|$packages/| s/.*binding file (.*) \\[0\\] to (.*) \\[0\\]: .* symbol .([^']*)'.*/\\1 \\2 \\3/p" log.* |
    grep -v "^$packages/[^ ]* $packages/" | sort -u
}

case_no_symbol_crosses_even_if_all_are_global() {
  local system='[^ ]*/(ld-linux[^ /]*|lib(c|m|mvec|dl|rt|pthread|resolv|gcc_s)[.-][^ /]*)'
  local interpreter='[^ ]* (_?Py[A-Z_].*|_*environ|stdin|stdout|stderr)'
  use LD_DEBUG=bindings LD_DEBUG_OUTPUT=log -- --global torch cv2 h5py pyarrow millrace
  use LD_DEBUG=bindings LD_DEBUG_OUTPUT=log -- --global millrace pyarrow h5py cv2 torch
  crossings >found
  expect_within "$(<found)" " malloc"
  expect_equal "$(grep -vE "^$packages/[^ ]* ($system .*|$interpreter)\$| PyInit__native\$" found)" ""
}

run_cases
