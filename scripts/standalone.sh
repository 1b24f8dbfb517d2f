#!/usr/bin/env bash
# standalone.sh BUILD_FOLDER NEW_FOLDER COMPONENT...: installs a finished build with its libraries and
# their licences, so that it works wherever it is put. See cmake/Install.cmake for the components.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/environment.sh"

build=$1
tree=$2
# Compiled into our own files, so that no packed library stands for them. A caller that packs
# more files names their packages in ALSO_BUILT_IN.
read -ra built_in <<<"catch2 cli11 libhwy nlohmann_json tomlplusplus ${ALSO_BUILT_IN-}"

# Kernels for newer processors are chosen at run time, never by a compiler option.
refuse_tuned_code() {
  local options='-m(arch|cpu)=[^ "]+|-mtune=native|-m(avx|amx|fma|bmi|f16c|sse[34]|ssse3)[^ "]*|-arch=native'
  local found
  found=$(grep -oE -- "[ =,\"]($options)" "$build/build.ninja" | cut -c2- |
    grep -vx -- -march=x86-64 | sort -u | xargs) || true
  [[ -z $found ]] || fail "$build uses $found, which another machine may lack; remove that option"
}

copy_licences() {
  local file record package records=() texts=$tree/share/licenses/millrace
  for file in "$tree"/lib/millrace/*; do
    file=${file##*/}
    record=$(grep -lF -- "\"lib/$file\"" "$environment"/conda-meta/*.json) ||
      fail "$file comes from no package of $environment; add its package to environment.yml"
    records+=("${record%%$'\n'*}")
  done
  for package in "${built_in[@]}"; do records+=("$environment/conda-meta/$package"-[0-9]*.json); done
  printf '%s\n' "${records[@]}" | sort -u | while read -r record; do
    package=$(basename -- "$record" .json)
    cp -R -- "$environment/.millrace/licenses/$package" "$texts/" ||
      fail "found no licence text for $package; remove $environment and run again"
    echo "$package: $(record_field "$record" license)"
  done >"$texts/PACKAGES.txt"
  # GCC's libraries come with their exception alone; the linker's package has the text it amends.
  cp -- "$environment"/.millrace/licenses/ld_impl_*/COPYING3 "$texts/GPL-3.0.txt"
}

refuse_tuned_code
environment=$(cached "$build" CMAKE_PREFIX_PATH)
for component in runtime development dependencies "${@:3}"; do
  "$(cached "$build" CMAKE_COMMAND)" --install "$build" --prefix "$tree" --component "$component" >/dev/null
done
# oneTBB loads its allocator by name, so no file lists it as needed.
cp -L -- "$environment/lib/libtbbmalloc.so.2" "$tree/lib/millrace/"
find "$tree/bin" "$tree/lib" -type f ! -name '*.cmake' -exec "$(cached "$build" CMAKE_STRIP)" --strip-debug {} +
# The compiler and CMake also name the folders where this machine keeps its libraries.
for file in "$tree"/bin/* "$tree"/lib/libmillrace*; do
  "$environment/bin/patchelf" --force-rpath --set-rpath "\$ORIGIN/../lib:\$ORIGIN/../lib/millrace" "$file"
done
sed -i -E 's|(/lib/millrace") ".*"\)$|\1)|' "$tree/lib/cmake/Millrace/MillraceConfig.cmake"
copy_licences
