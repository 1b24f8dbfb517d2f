# The conda environments under .deps.

source "${BASH_SOURCE[0]%/*}/common.sh"

# The release asset is bin/micromamba of the conda-forge package of the same version and build, so
# that package's info/paths.json gives the checksum.
micromamba_version=2.9.0-0
micromamba_sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
micromamba_releases=https://github.com/mamba-org/micromamba-releases/releases/download

download_micromamba() {
  local target=$1 found
  local url=${MILLRACE_MICROMAMBA_URL:-$micromamba_releases/$micromamba_version/micromamba-linux-64}
  local cure="install micromamba, mamba or conda, or set MILLRACE_MICROMAMBA_URL to a copy"
  say "found no micromamba, mamba or conda; downloading $url"
  mkdir -p -- "${target%/*}"
  if have curl; then
    curl --fail --silent --show-error --location --connect-timeout 20 --output "$target.part" "$url"
  elif have wget; then
    wget --quiet --timeout=20 --tries=2 --output-document="$target.part" "$url"
  else
    fail "downloading needs curl or wget; install one of them, or micromamba, mamba or conda"
  fi || fail "cannot download $url; $cure"
  found=$(sha256sum <"$target.part")
  if [[ ${found%% *} != "$micromamba_sha256" ]]; then
    rm -f -- "$target.part"
    fail "$url has the SHA-256 checksum ${found%% *}, not $micromamba_sha256; $cure"
  fi
  chmod +x -- "$target.part"
  mv -- "$target.part" "$target"
}

# Sets `manager`. Shell set-ups often define these as functions, and export only the variables.
find_manager() {
  for manager in micromamba "${MAMBA_EXE-}" mamba conda "${CONDA_EXE-}"; do
    if have "$manager"; then return; fi
  done
  manager=$deps/micromamba/bin/micromamba-$micromamba_version
  [[ -x $manager ]] || download_micromamba "$manager"
  export MAMBA_ROOT_PREFIX=$deps/micromamba
}

# The entries under `dependencies:`. Unlike files, these mean the same to all three managers.
package_specs() { sed -nE '/^dependencies:/,$ { s/\s*(#.*)?$//; s/^\s*- *//p }' "$1"; }

# conda-forge's GCC has its prefix in a specs file, where a space would end the word.
escape_compiler_specs() {
  local specs text escaped=${1// /\\ }
  [[ $escaped != "$1" ]] || return 0
  for specs in "$1"/lib/gcc/*/*/specs; do
    [[ -f $specs ]] || continue
    IFS= read -r -d '' text <"$specs" || true
    printf '%s' "${text//"$1"/"$escaped"}" >"$specs.new"
    mv -- "$specs.new" "$specs"
  done
}

# record_field FILE KEY: a string from a package's record in conda-meta.
record_field() { sed -nE "/^ {2,4}\"$2\": \"(.*)\",?\$/ { s//\1/p; q }" "$1"; }

# Most licence texts are only in the manager's cache, which may be gone when a bundle needs them.
keep_licences() {
  local record package kept texts
  for record in "$1"/conda-meta/*.json; do
    kept=$1/.millrace/licenses/$(basename -- "$record" .json)
    [[ -f $record && ! -d $kept ]] || continue
    package=$(record_field "$record" extracted_package_dir)
    for texts in "$package/info/licenses" "$package/share/licenses"; do
      if [[ -n $package && -d $texts ]]; then
        mkdir -p -- "$kept"
        cp -RL -- "$texts/." "$kept"
      fi
    done
  done
}

# Both take PREFIX FILE STAMP. A stamp holds the specs of the last install that finished.
is_installed() {
  [[ $(contents "$3") == "$(package_specs "$2")" && $(contents "$1/.millrace/home") -ef $1 ]]
}

install_packages() {
  local prefix=$1 file=$2 stamp=$3 home=$1/.millrace/home manager specs
  # Another run may have done it while this one waited.
  if is_installed "$@"; then return; fi
  [[ $(uname -sm) == "Linux x86_64" ]] ||
    fail "this is for Linux on x86-64; on $(uname -sm), use CMake (docs/reference/install.md)"
  [[ $prefix != *[:\;,]* ]] ||
    fail "run paths and CMake lists cannot hold the : ; or , in $prefix; rename that folder"
  find_manager
  if [[ -e $home && ! $(contents "$home") -ef $prefix ]]; then
    say "$prefix was installed as $(contents "$home"), and packages cannot be moved"
    find "$prefix" -mindepth 1 -maxdepth 1 ! -name .millrace -exec rm -rf -- {} +
    rm -r -- "$prefix/.millrace"
  fi
  say "installing ${file#"$root"/} into $prefix"
  # An empty history makes a folder an environment, so that one command creates it, updates it or
  # finishes an interrupted install.
  mkdir -p -- "$prefix/conda-meta" "$prefix/.millrace"
  touch -- "$prefix/conda-meta/history"
  rm -f -- "$stamp"
  [[ -e $home ]] || echo "$prefix" >"$home"
  mapfile -t specs < <(package_specs "$file")
  "$manager" install --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "${specs[@]}" || fail "$manager could not install $file; fix the cause above and run again"
  escape_compiler_specs "$prefix"
  if [[ $prefix == "$deps/env" ]]; then keep_licences "$prefix"; fi
  package_specs "$file" >"$stamp"
}

# need_environment NAME FILE: brings .deps/NAME up to date with FILE, in place. Files whose names
# differ only in a number replace each other's packages, and so share a stamp.
need_environment() {
  local prefix=$deps/$1 file=$root/$2 name=${2##*/}
  local stamp=$prefix/.millrace/${name//[0-9]/}
  is_installed "$prefix" "$file" "$stamp" ||
    locked "$deps/lock" install_packages "$prefix" "$file" "$stamp"
}
