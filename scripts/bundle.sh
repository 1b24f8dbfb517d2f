#!/usr/bin/env bash
# bundle.sh BUILD_FOLDER OUTPUT_FOLDER: packs a finished build, and prints the archive's path.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/environment.sh"

build=$1
output=$2
limit_mib=50

environment=$(cached "$build" CMAKE_PREFIX_PATH)
name=millrace-$(cached "$build" CMAKE_PROJECT_VERSION)-linux-x86_64
mkdir -p -- "$output"
scratch=$(mktemp -d -- "$output/.packing-XXXXXX")
trap 'rm -rf -- "$scratch"' EXIT
tree=$scratch/$name

say "packing $name"
# Not other_formats or parquet: OpenCV or Arrow, with their libraries, would take the archive to the limit.
"$root/scripts/standalone.sh" "$build" "$tree" device_tests
cp -- "$root/scripts/bundle_readme.txt" "$tree/README.txt"
mkdir -p -- "$tree/share/millrace/bench/peers"
cp -- "$root"/bench/{gpu,_gpu_*,_launchers,_turns}.py "$tree/share/millrace/bench"
cp -- "$root"/bench/peers/torch_{gpu,ranks,vit}.py "$tree/share/millrace/bench/peers"

tar --create --directory "$scratch" --sort=name --owner=0 --group=0 --numeric-owner "$name" |
  "$environment/bin/xz" -4 --threads="$(job_count)" >"$tree.tar.xz"
mib=$(($(stat --format=%s -- "$tree.tar.xz") / 1048576))
((mib < limit_mib)) || fail "the archive takes $mib MiB, but must stay under $limit_mib; pack less"
mv -- "$tree.tar.xz" "$output/"
say "packed $mib MiB"
echo "$output/$name.tar.xz"
