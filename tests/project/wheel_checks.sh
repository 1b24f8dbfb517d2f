# What the tests of the wheel share. They install packages as `./run` does when it sets up, with the
# user's own settings for the index, and use the network for nothing else.

source "${BASH_SOURCE[0]%/*}/checks.sh"
source "$source_folder/scripts/environment.sh"

user_script=$source_folder/tests/project/wheel_user.py
unset PYTHONPATH PYTHONHOME

# newest_wheel FOLDER
newest_wheel() { printf '%s\n' "$1"/millrace-*.whl | sort --version-sort | tail -n 1; }

# bare COMMAND...: as on a machine with no toolchain, network or settings.
bare() { env -i MILLRACE_OFFLINE=1 PYTHONDONTWRITEBYTECODE=1 "$@"; }

# expect_working VIRTUAL_ENVIRONMENT: its command trains, and its loader gives NumPy's arrays.
expect_working() {
  bare "$1/bin/millrace" train mnist --devices cpu:2 --max-steps 5 --out run
  expect_equal "$(wc -l <run/steps.jsonl)" 5
  bare "$1/bin/python" "$user_script" millrace
  rm -r run
}
