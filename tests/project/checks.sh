# What the shell tests share. A case is a function named case_*, run in an empty folder of its own.

source_folder=$(readlink -f -- "${BASH_SOURCE[0]%/*}/../..")
scratch=$(readlink -f -- "$(mktemp -d)")
trap 'rm -rf -- "$scratch"' EXIT

wrong() {
  printf '%s\n' "$@" >&2
  exit 1
}

expect_equal() { [[ $1 == "$2" ]] || wrong "expected: $2" "but got:  $1"; }
expect_within() { [[ $1 == *"$2"* ]] || wrong "expected to find: $2" "in: $1"; }

# expect_failure STATUS MESSAGE COMMAND...
expect_failure() {
  local status=0 message
  message=$("${@:3}" 2>&1) || status=$?
  expect_within "$message" "$2"
  expect_equal "$status" "$1"
}

# run_cases [SET_UP]: exits with 1 if any case fails.
run_cases() {
  local name passed=0 failed=0
  for name in $(compgen -A function case_); do
    mkdir -- "$scratch/$name"
    # In the background, since a condition would switch `set -e` off for the whole case.
    (
      cd -- "$scratch/$name" || exit
      "${1:-true}"
      "$name"
    ) >"$scratch/log" 2>&1 &
    if wait $!; then
      passed=$((passed + 1))
    else
      failed=$((failed + 1))
      echo "FAILED: $name"
      cat -- "$scratch/log"
    fi
  done
  echo "$passed passed, $failed failed"
  ((passed > 0 && failed == 0))
}

# Copies `run` and its parts into a folder.
copy_run() {
  mkdir -p -- "$1"
  cp -R -- "$source_folder"/{run,scripts,environment.yml,CMakePresets.json} "$1"
}

# Makes a git repository of the checkout's files, as they are now.
commit_checkout() {
  git init --quiet -- "$1"
  git -C "$source_folder" ls-files -z --cached --others --exclude-standard |
    tar --create --directory "$source_folder" --null --files-from=- --ignore-failed-read |
    tar --extract --directory "$1"
  git -C "$1" add --all
  git -C "$1" -c user.name=test -c user.email=test@localhost commit --quiet --message copy
}
