# Configures and builds a preset with the environment's tools.

source "${BASH_SOURCE[0]%/*}/cuda.sh"

# Installs what building needs, and sets `nvcc`.
need_toolchain() {
  [[ $cuda =~ ^(AUTO|ON|OFF|12|13)$ ]] ||
    fail_usage "MILLRACE_CUDA is '$cuda'; set AUTO, ON, OFF, 12 or 13"
  need_environment env environment.yml
  need_cuda
}

# Only for subshells: the program must get the caller's environment.
enter_toolchain() {
  # Flags that were meant for another compiler, as an active conda environment sets them.
  unset CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CUDAFLAGS NVCC_PREPEND_FLAGS CMAKE_PREFIX_PATH CDPATH
  # CMake would take the Python of an active environment for ours.
  unset VIRTUAL_ENV CONDA_PREFIX PYTHONHOME PYTHONPATH
  export PATH=$tools:$PATH CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  export CCACHE_SLOPPINESS=pch_defines,time_macros
  [[ -w ${HOME-} ]] || export CCACHE_DIR=${CCACHE_DIR:-$deps/ccache}
  cd -- "$root" || exit
}

configure() {
  local folder=$root/build/$1 compiler=$tools/x86_64-conda-linux-gnu state built='' wanted
  local options=(
    "-DCMAKE_PREFIX_PATH=$deps/env" "-DCMAKE_BUILD_RPATH=$deps/env/lib"
    "-DCMAKE_C_COMPILER=$compiler-gcc" "-DCMAKE_CXX_COMPILER=$compiler-g++"
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_LINKER_TYPE=MOLD
    # The pkg-config of the machine is no part of the environment, and it splits paths at spaces.
    -DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON
  )
  if [[ -n $nvcc ]]; then
    options+=(-DMILLRACE_CUDA=ON "-DMILLRACE_NVCC=$nvcc")
  else
    options+=(-DMILLRACE_CUDA=OFF)
  fi
  state=$(printf '%s\n' "$root" "${options[@]}" "$deps"/env/conda-meta/*.json |
    cat - CMakePresets.json | sha256sum)
  if [[ $(contents "$folder/run.stamp") == "$state" && -e $folder/build.ninja ]]; then
    [[ -n $nvcc ]] || return 0
    built=$(cached "$folder" MILLRACE_CUDA_ARCHITECTURES)
  fi
  wanted=$(architectures "$built") || exit
  options+=("-DMILLRACE_CUDA_ARCHITECTURES=$wanted")
  if [[ $wanted == "$built" ]]; then return; fi
  if [[ -n $built ]]; then
    say "compiling for compute capabilities ${wanted//;/, }"
    cmake --preset "$1" --log-level=WARNING "${options[@]}" || fail "CMake could not update build/$1"
    return
  fi
  # Packaged headers keep their old dates, so Ninja would not notice that they have changed.
  if [[ -e $folder/run.stamp ]]; then rm -rf -- "$folder"; fi
  say "configuring build/$1"
  cmake --preset "$1" --fresh --log-level=WARNING "${options[@]}" ||
    fail "CMake could not configure build/$1"
  echo "$state" >"$folder/run.stamp"
}

configure_and_make() {
  enter_toolchain
  configure "$1"
  if (($# > 1)) && [[ $(ninja -C "build/$1" -n "${@:2}" 2>&1) != *"no work to do"* ]]; then
    ninja -C "build/$1" -j "$(job_count)" "${@:2}" || fail "the build failed"
  fi
}

# build PRESET [TARGET...]: with no target it only configures.
build() {
  need_toolchain
  locked "$root/build/$1.lock" configure_and_make "$@"
}

build_product() {
  if wants_gpu; then build release millrace_cli millrace_cuda; else build release millrace_cli; fi
}
