# Runs under the real mpirun. Without it, or without Millrace's MPI module, the cases skip.
set(mpirun "")
if(TARGET millrace_mpi)
  find_program(MILLRACE_MPIRUN mpirun HINTS ENV MPI_HOME PATH_SUFFIXES bin)
  set(mpirun ${MILLRACE_MPIRUN})
endif()
target_sources(millrace_test_program PRIVATE launcher.cpp)
target_compile_definitions(millrace_test_program PUBLIC
  MPIRUN="${mpirun}" RANK_PROBE="$<TARGET_FILE:rank_probe>")
add_dependencies(millrace_test_program rank_probe)
target_sources(program_test PRIVATE ranks_test.cpp two_hosts_test.cpp)

add_test(NAME slurm_test COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/slurm/cluster.sh
  ${CMAKE_CURRENT_LIST_DIR}/slurm/cases.sh)
set(paths MILLRACE=$<TARGET_FILE:millrace_cli> RANK_PROBE=$<TARGET_FILE:rank_probe>
  FAULTY_DISK=$<TARGET_FILE:faulty_disk> JOB_SCRIPT=${PROJECT_SOURCE_DIR}/apps/examples/slurm_job.sh
  MPIRUN=${mpirun})
set_tests_properties(slurm_test PROPERTIES
  LABELS full TIMEOUT 1800 SKIP_RETURN_CODE 4 ENVIRONMENT "${paths}")
