#!/usr/bin/env bash
# package_test.sh BUILD_FOLDER installed|standalone|fetched: builds a user's project outside the
# checkout, as docs/my-model.md says, and runs it with an empty environment.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/checks.sh"
source "$source_folder/scripts/common.sh"

build=$1
cmake=$(cached "$build" CMAKE_COMMAND)
environment=$(cached "$build" CMAKE_PREFIX_PATH)
compiler=$(cached "$build" CMAKE_CXX_COMPILER)
prefix="$scratch/a prefix"

# build_project HOW_TO_FIND_MILLRACE CMAKE_OPTION...
build_project() {
  mkdir project
  cp -- "$source_folder"/apps/examples/{own_app,own_graph,two_branches}.cpp \
    "$source_folder"/tests/apps/released/mixup.cpp project/
  cat >project/CMakeLists.txt <<TEXT
cmake_minimum_required(VERSION 3.25)
project(Mine CXX)
$1
add_executable(mine own_graph.cpp)
target_link_libraries(mine PRIVATE Millrace::millrace)
add_executable(rings own_app.cpp)
target_link_libraries(rings PRIVATE Millrace::millrace)
add_executable(two_branches two_branches.cpp)
target_link_libraries(two_branches PRIVATE Millrace::millrace)
TEXT
  "$cmake" -S project -B built -G Ninja "-DCMAKE_MAKE_PROGRAM=$environment/bin/ninja" "${@:2}"
  "$cmake" --build built --parallel "$(job_count)" --target mine rings two_branches
  printf '1 0 0\n0 2 1\n3 0 2\n%.0s' {1..100} >points.txt
  env -i built/rings train --data points.txt --units 8 --out rings
  expect_within "$(env -i built/rings predict --from rings points.txt | sed -n 3p)" ": out ("
  local data=() program
  if [[ -d ${MILLRACE_TEST_DATA-}/mnist ]]; then data=("$MILLRACE_TEST_DATA/mnist"); fi
  for program in mine two_branches; do
    env -i MILLRACE_OFFLINE=1 "built/$program" "${data[@]}" | tee accuracies
    [[ $(tail -n 1 accuracies) =~ ^accuracy\ (1|0\.9) ]] || wrong "$program did not learn"
  done
}

train_with_a_plugin() {
  "$1" -std=c++20 -shared -fPIC -I "$prefix/include" project/mixup.cpp -o mixup.so
  env -i MILLRACE_OFFLINE=1 "$prefix/bin/millrace" train mnist --devices cpu --max-steps 5 \
    --plugin mixup.so --out run
  expect_within "$(<run/summary.json)" '"mixup"'
}

installed() {
  "$cmake" --install "$build" --prefix "$prefix"
  build_project "find_package(Millrace 0.1 REQUIRED)" "-DCMAKE_PREFIX_PATH=$prefix" \
    "-DCMAKE_CXX_COMPILER=$compiler"
}

# With the machine's own compiler, if it has one that knows C++20.
standalone() {
  if c++ -std=c++20 -fsyntax-only -x c++ - <<<'#include <span>'; then compiler=$(command -v c++); fi
  "$source_folder/scripts/standalone.sh" "$build" first_place {other_formats,parquet}{,_dependencies}
  mv first_place "$prefix"
  ! grep -rlF -- "$environment" "$prefix/lib/cmake" || wrong "the package names the environment"
  for file in "$prefix"/{bin/*,lib/*.so}; do
    ! env -i "$(command -v ldd)" "$file" | grep -F -- "$environment" || wrong "$file needs it too"
  done
  build_project "find_package(Millrace REQUIRED)" "-DCMAKE_PREFIX_PATH=$prefix" \
    "-DCMAKE_CXX_COMPILER=$compiler"
  train_with_a_plugin "$compiler"
  find "$prefix/include" -name '*.hpp' -print0 | xargs -0 -P "$(job_count)" -n 1 \
    "$compiler" -std=c++20 -fsyntax-only -w -I "$prefix/include" -x c++
}

fetched() {
  commit_checkout origin
  build_project "include(FetchContent)
FetchContent_Declare(Millrace GIT_REPOSITORY \"file://$PWD/origin\" GIT_TAG origin/HEAD)
FetchContent_MakeAvailable(Millrace)" "-DCMAKE_PREFIX_PATH=$environment" -DMILLRACE_CUDA=OFF \
    "-DCMAKE_CXX_COMPILER=$compiler" "-DCMAKE_C_COMPILER=$(cached "$build" CMAKE_C_COMPILER)"
}

cd -- "$scratch"
case $2 in
  installed) installed ;;
  standalone) standalone ;;
  *) fetched ;;
esac
