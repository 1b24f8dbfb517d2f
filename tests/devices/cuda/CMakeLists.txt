# Checks the CUDA back end without a GPU; see docs/internals/cuda-testing.md.

if(NOT MILLRACE_HAS_CUDA)
  return()
endif()

set(back_end ${PROJECT_SOURCE_DIR}/devices/cuda)
set_source_files_properties(${MILLRACE_CUDA_KERNEL_SOURCES} kernels/planted.cu PROPERTIES LANGUAGE CXX)

# Puts the shim's launch.cuh ahead of the real one.
add_library(millrace_shim_headers INTERFACE)
target_include_directories(millrace_shim_headers INTERFACE shim .)
target_link_libraries(millrace_shim_headers INTERFACE
  millrace_headers millrace_cuda_headers millrace_warnings)
target_compile_options(millrace_shim_headers INTERFACE -fno-strict-aliasing -Wno-unknown-pragmas)

# Objects with OPTIONS for their only instrumentation, whatever the rest of the build has.
function(millrace_shim_objects name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;OPTIONS")
  add_library(${name} OBJECT ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC millrace_shim_headers)
  set_property(TARGET ${name} PROPERTY COMPILE_OPTIONS ${arg_OPTIONS})
endfunction()

millrace_shim_objects(millrace_shim SOURCES shim/fiber.cpp shim/grid.cpp
                      OPTIONS -O2 -ftls-model=initial-exec)

# The mocks trace kernels through TSan's hooks, unless the real TSan has them.
if(MILLRACE_SANITIZE MATCHES thread)
  set(tracing OFF)
  set(traced -O2 -fsanitize=thread)
else()
  set(tracing ON)
  # clang-tidy reads this command too, and has no use for GCC's parameter.
  set(traced -O2 -fsanitize=thread -fno-plt -Wno-unused-command-line-argument
      $<$<CXX_COMPILER_ID:GNU>:--param=tsan-instrument-func-entry-exit=0>)
endif()

# The hooks run for every load and store of a kernel, and are kept out of any sanitizer's way.
millrace_shim_objects(millrace_tracer SOURCES mocks/trace.cpp OPTIONS -O2 -ftls-model=initial-exec)
target_compile_definitions(millrace_tracer PRIVATE $<$<BOOL:${tracing}>:MILLRACE_MOCKS_TRACE>)

file(GLOB mocks CONFIGURE_DEPENDS mocks/*.cpp)
list(FILTER mocks EXCLUDE REGEX "/(nvml|trace)[.]cpp$")
add_library(millrace_cuda_mocks SHARED ${mocks})
target_link_libraries(millrace_cuda_mocks PRIVATE millrace_shim millrace_tracer)
target_include_directories(millrace_cuda_mocks INTERFACE .)
target_compile_options(millrace_cuda_mocks PRIVATE -O1)
millrace_precompile(millrace_cuda_mocks)
set_source_files_properties(mocks/product.cpp PROPERTIES COMPILE_OPTIONS -O2)

millrace_shim_objects(millrace_traced_kernels SOURCES ${MILLRACE_CUDA_KERNEL_SOURCES}
                      OPTIONS ${traced} -fvisibility-inlines-hidden -fno-semantic-interposition)

add_library(millrace_cuda_mocked MODULE)
target_link_libraries(millrace_cuda_mocked PRIVATE
  millrace_cuda_host millrace_traced_kernels millrace_cuda_mocks)
target_link_options(millrace_cuda_mocked PRIVATE LINKER:--no-undefined)
# Users name this file in MILLRACE_CUDA_BACK_END, and set the mocks up with MILLRACE_DOUBLES_*.
set_target_properties(millrace_cuda_mocked PROPERTIES OUTPUT_NAME millrace_cuda_doubled)

# The back end on the mocks.

add_library(millrace_nvml_mock MODULE mocks/nvml.cpp)
target_link_libraries(millrace_nvml_mock PRIVATE millrace_warnings)
target_link_options(millrace_nvml_mock PRIVATE LINKER:-soname,libnvidia-ml.so.1)
set_target_properties(millrace_nvml_mock PROPERTIES NO_SONAME ON
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

millrace_test(millrace_cuda_back_end_tests
              SOURCES back_end_test.cpp graphs_test.cpp matmul_timing_test.cpp ranks_test.cpp
                      services_test.cpp step_costs_test.cpp
              LIBRARIES millrace_cuda_mocks millrace_cuda_headers ${CMAKE_DL_LIBS})
target_compile_definitions(millrace_cuda_back_end_tests PRIVATE
  MOCKED_BACK_END="$<TARGET_FILE:millrace_cuda_mocked>"
  MOCKS_LIBRARY="$<TARGET_FILE:millrace_cuda_mocks>"
  NVML_MOCK="$<TARGET_FILE:millrace_nvml_mock>")
add_dependencies(millrace_cuda_back_end_tests millrace_cuda_mocked millrace_nvml_mock)

find_program(MILLRACE_MPIRUN mpirun HINTS ENV MPI_HOME PATH_SUFFIXES bin)
if(TARGET millrace_mpi AND MILLRACE_MPIRUN)
  add_dependencies(millrace_cuda_back_end_tests millrace_mpi)
  add_test(NAME millrace_cuda_ranks_tests
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/ranks_test.sh ${MILLRACE_MPIRUN}
            $<TARGET_FILE:millrace_cuda_back_end_tests>)
  set_tests_properties(millrace_cuda_ranks_tests PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 4)
endif()

# Runs the device suite's `cases` on the mocked `devices`, with `ARGN` for MILLRACE_ variables.
function(millrace_mocked_suite name devices cases)
  list(TRANSFORM ARGN PREPEND MILLRACE_ OUTPUT_VARIABLE settings)
  list(APPEND settings MILLRACE_TEST_DEVICES=${devices}
       MILLRACE_CUDA_BACK_END=$<TARGET_FILE:millrace_cuda_mocked>)
  add_test(NAME millrace_device_tests_${name} COMMAND millrace_device_tests ${cases})
  set_tests_properties(millrace_device_tests_${name} PROPERTIES TIMEOUT 900 ENVIRONMENT "${settings}")
endfunction()

millrace_mocked_suite(mocked cuda:0,1 "")
millrace_mocked_suite(mocked_one cuda:2 "[streams],[collectives]" DOUBLES_SEED=2)
millrace_mocked_suite(mocked_one_with_nccl cuda:2 "[collectives]" FORCE_NCCL=1)
millrace_mocked_suite(mocked_four cuda "[streams],[collectives]" DOUBLES_SEED=3)
millrace_mocked_suite(mocked_unfused cuda:1 "*Linear*,*products*" DOUBLES_HEURISTIC=plain)
millrace_mocked_suite(mocked_no_algorithm cuda:1 "*Linear*,*products*,convolutions*"
                       DOUBLES_HEURISTIC=none)
millrace_mocked_suite(mocked_plain_attention cuda:1 "*Attention*" OWN_KERNELS=1)
millrace_mocked_suite(mocked_t4 cuda:1 "*Attention*,*convolution*" DOUBLES_CAPABILITY=75)
millrace_mocked_suite(mocked_own_products cuda:1 "Attention*,*Gelu*" OWN_KERNELS=1
                       DOUBLES_HEURISTIC=none)

# The mocks' and the shim's own tests.

add_library(millrace_child_tests OBJECT child.cpp)
target_link_libraries(millrace_child_tests PUBLIC millrace_test_support)

millrace_shim_objects(millrace_traced_planted SOURCES kernels/planted.cu OPTIONS ${traced})
millrace_test(millrace_cuda_mocks_tests
  SOURCES mocks_tests/blas_test.cpp mocks_tests/memory_test.cpp mocks_tests/nccl_test.cpp
          mocks_tests/dnn_breaches_test.cpp mocks_tests/dnn_convolution_test.cpp
          mocks_tests/streams_test.cpp ${back_end}/check.cpp
  LIBRARIES millrace_cuda_mocks millrace_traced_planted millrace_child_tests)
target_sources(millrace_cuda_mocks_tests PRIVATE
  mocks_tests/capture_test.cpp mocks_tests/dnn_attention_test.cpp)
target_compile_definitions(millrace_cuda_mocks_tests PRIVATE
  MILLRACE_KERNELS_ARE_TRACED=$<BOOL:${tracing}>)

millrace_shim_objects(millrace_shim_direct SOURCES shim/direct.cpp)
millrace_shim_objects(millrace_shim_cases SOURCES shim/shim_test.cpp OPTIONS -O0)
target_link_libraries(millrace_shim_cases PRIVATE Catch2::Catch2)
# What processors other than x86-64 get.
millrace_shim_objects(millrace_shim_ucontext SOURCES shim/fiber.cpp shim/grid.cpp
                      OPTIONS -O0 -DMILLRACE_SHIM_UCONTEXT)
foreach(shim millrace_shim millrace_shim_ucontext)
  millrace_test(${shim}_tests
                LIBRARIES ${shim} millrace_shim_direct millrace_shim_cases millrace_child_tests)
endforeach()

# The kernels under sanitizers. These programs stand alone, so that they can be part of any build.

millrace_shim_objects(millrace_kernel_cases OPTIONS -O0
  SOURCES kernels/image_kernels_test.cpp kernels/kernels_test.cpp kernels/planted_test.cpp
          kernels/general_kernels_test.cpp kernels/sequence_kernels_test.cpp
          ${back_end}/../sequence_ops.cpp ${back_end}/../shape.cpp ${back_end}/../tensor.cpp)
target_link_libraries(millrace_kernel_cases PUBLIC Catch2::Catch2WithMain)

# GCC's TSan cannot start where addresses are randomised with 32 bits, as on recent Ubuntu.
execute_process(COMMAND setarch -R true RESULT_VARIABLE refused OUTPUT_QUIET ERROR_QUIET)
if(refused EQUAL 0)
  set(unrandomised setarch -R)
endif()

# `ARGN` pairs each planted fault with what the sanitizer must say.
function(millrace_sanitized_kernels name sanitizers)
  add_executable(${name} ${MILLRACE_CUDA_KERNEL_SOURCES} kernels/planted.cu)
  target_link_libraries(${name} PRIVATE millrace_kernel_cases millrace_shim millrace_shim_direct)
  # Unoptimised, so that every access in the source is made.
  set_target_properties(${name} PROPERTIES
    COMPILE_OPTIONS "-O0;-g1;-fsanitize=${sanitizers};-fno-sanitize-recover=all"
    COMPILE_DEFINITIONS MILLRACE_SHIM_SINGLE_THREAD
    LINK_OPTIONS -fsanitize=${sanitizers})
  add_test(NAME ${name} COMMAND ${unrandomised} $<TARGET_FILE:${name}>)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
  while(ARGN)
    list(POP_FRONT ARGN fault report)
    add_test(NAME ${name}_${fault} COMMAND ${unrandomised} $<TARGET_FILE:${name}> ${fault})
    set_tests_properties(${name}_${fault} PROPERTIES TIMEOUT 900 PASS_REGULAR_EXPRESSION "${report}")
  endwhile()
endfunction()

millrace_sanitized_kernels(millrace_kernels_asan address,undefined
  overrun "AddressSanitizer: heap-buffer-overflow"
  shared_overrun "global-buffer-overflow|runtime error: .* insufficient space"
  misaligned_vector "runtime error: .* misaligned address")
millrace_sanitized_kernels(millrace_kernels_tsan thread
  missing_barrier "ThreadSanitizer: data race")
