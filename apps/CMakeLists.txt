find_package(CLI11 2.4 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

# Whatever runs for each step, sample or token belongs here.
set(optimised
  generate.cpp
  inference.cpp
  mnist.cpp
  pack.cpp
  predict.cpp
  regression.cpp
  detail/counting.cpp
  detail/gpt2_graph.cpp
  detail/mistakes.cpp
  detail/photo_graph.cpp
  detail/pixel_reading.cpp
  detail/prediction_text.cpp
  detail/probabilities.cpp
  detail/table_schedule.cpp
  detail/trained_samples.cpp)
target_sources(millrace PRIVATE ${optimised})
millrace_optimise_less(-O1 ${optimised})
# Else a program's own unoptimised copy of an inline function would replace the library's.
target_link_options(millrace PRIVATE LINKER:-Bsymbolic-functions)

# The rest takes no time to run, and much to optimise. It is linked last, so its slow copies of
# inline functions never replace fast ones.
add_library(millrace_setup OBJECT
  cifar.cpp
  doctor.cpp
  export.cpp
  gpt2.cpp
  imagenet.cpp
  inspect.cpp
  options.cpp
  output.cpp
  plugin.cpp
  preview.cpp
  profile.cpp
  tokenize.cpp
  train.cpp
  detail/about.cpp
  detail/announcements.cpp
  detail/app.cpp
  detail/best_score.cpp
  detail/config_file.cpp
  detail/data_changes.cpp
  detail/extensions.cpp
  detail/finetune.cpp
  detail/gpt2_description.cpp
  detail/gpt2_exchange.cpp
  detail/hang_guard.cpp
  detail/monitor_choice.cpp
  detail/option_checks.cpp
  detail/outside_resnet.cpp
  detail/photo_app.cpp
  detail/photo_data.cpp
  detail/photo_weights.cpp
  detail/plugin_need.cpp
  detail/quantities.cpp
  detail/report_json.cpp
  detail/resnet_config.cpp
  detail/resnet_description.cpp
  detail/resnet_names.cpp
  detail/resume.cpp
  detail/run_changes.cpp
  detail/run_data.cpp
  detail/run_record.cpp
  detail/run_report.cpp
  detail/run_summary.cpp
  detail/saved_model.cpp
  detail/scaling.cpp
  detail/scored_set.cpp
  detail/scoring.cpp
  detail/settings.cpp
  detail/shortage.cpp
  detail/table_data.cpp
  detail/table_description.cpp
  detail/team.cpp
  detail/tokenizer_choice.cpp
  detail/training_graph.cpp
  detail/tuning.cpp
  doctor/all_ranks.cpp
  doctor/bench.cpp
  doctor/checks.cpp
  doctor/image_probes.cpp
  doctor/links.cpp
  doctor/probes.cpp
  doctor/report.cpp
  doctor/sequence_probes.cpp)
target_compile_options(millrace_setup PRIVATE -O0)
target_compile_definitions(millrace_setup PRIVATE MILLRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(millrace_setup PRIVATE
  millrace_headers millrace_warnings nlohmann_json::nlohmann_json OpenSSL::Crypto)
millrace_precompile(millrace_setup <nlohmann/json.hpp>)
# Linking the target itself would put its objects first.
target_link_libraries(millrace PRIVATE "$<FILTER:$<TARGET_OBJECTS:millrace_setup>,EXCLUDE,[.][gp]ch$>")
add_dependencies(millrace millrace_setup)

add_executable(millrace_cli
  cli/arguments.cpp
  cli/given_options.cpp
  cli/launch.cpp
  cli/main.cpp
  cli/rank_notices.cpp
  cli/signals.cpp)
add_executable(Millrace::program ALIAS millrace_cli)
set_target_properties(millrace_cli PROPERTIES OUTPUT_NAME millrace)
target_compile_definitions(millrace_cli PRIVATE MILLRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(millrace_cli PRIVATE millrace millrace_warnings CLI11::CLI11)
target_compile_options(millrace_cli PRIVATE -O0 -fvisibility-inlines-hidden)
if(TARGET millrace_mpi)
  add_dependencies(millrace_cli millrace_mpi)
endif()
