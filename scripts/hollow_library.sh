#!/usr/bin/env bash
# hollow_library.sh BUILD_FOLDER LIBRARY: replaces a packed library that its neighbours link but never
# use by one with only the names that they ask for. Its functions abort, and its data is zeros.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/environment.sh"

build=$1
library=$(readlink -e -- "$2") || fail "$2 is no longer packed; remove it from scripts/wheel.sh"
nm=("$(cached "$build" CMAKE_NM)" --dynamic --format=posix --without-symbol-versions)

symbols=$(awk 'NR == FNR { wanted[$1]; next } $1 in wanted { print $1, $2 }' \
  <(find "${library%/*}" -type f ! -path "$library" -exec "${nm[@]}" --undefined-only {} +) \
  <("${nm[@]}" --defined-only "$library"))
{
  echo '#include <stdio.h>'
  echo '#include <stdlib.h>'
  while read -r name kind; do
    case $kind in
      [TWi]) printf 'void %s(void) { fputs("millrace: %s is not in the wheel\\n", stderr); abort(); }\n' "$name" "$name" ;;
      *) echo "const char ${name}[256] = {0};" ;;
    esac
  done <<<"$symbols"
} | "$(cached "$build" CMAKE_C_COMPILER)" -x c - -shared -fPIC -s -o "$library"
