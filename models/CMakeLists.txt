find_package(HighFive REQUIRED)
find_package(libdeflate REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

target_sources(millrace PRIVATE
  detail/atomic_file.cpp detail/device_tape.cpp detail/layout.cpp detail/parameter_store.cpp
  detail/metric_sums.cpp detail/replica.cpp detail/script.cpp layers.cpp linear_probe.cpp losses.cpp mlp.cpp optimizers.cpp
  parameters.cpp schedules.cpp scores.cpp training.cpp
  checkpoint_reader.cpp checkpoint_writer.cpp detail/hdf5_layout.cpp
  detail/safetensors_header.cpp safetensors.cpp shared_state.cpp weight_import.cpp
  general_layers.cpp gradient_check.cpp batch_norm.cpp image_layers.cpp resnet.cpp
  generator.cpp gpt2.cpp gpt2_config.cpp gpt2_folder.cpp sequence_layers.cpp token_sampling.cpp)
target_link_libraries(millrace PRIVATE
  HighFive::HighFive libdeflate::libdeflate_shared nlohmann_json::nlohmann_json)
millrace_optimise_less(-Og
  detail/atomic_file.cpp detail/layout.cpp parameters.cpp scores.cpp training.cpp
  checkpoint_reader.cpp checkpoint_writer.cpp detail/hdf5_layout.cpp
  detail/safetensors_header.cpp safetensors.cpp shared_state.cpp weight_import.cpp
  gradient_check.cpp resnet.cpp generator.cpp gpt2.cpp gpt2_config.cpp gpt2_folder.cpp)
