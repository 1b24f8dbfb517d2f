find_package(libdeflate REQUIRED)
target_link_libraries(millrace_needs INTERFACE libdeflate::libdeflate_shared)

millrace_add_sources(*.cpp detail/*.cpp
  SET_UP functions/*.cpp airbench.cpp checkpoint_*.cpp generator.cpp gpt2*.cpp llama*.cpp gradient_check.cpp parameters.cpp resnet*.cpp
         safetensors.cpp scores.cpp shared_state.cpp training.cpp views.cpp vit*.cpp weight_import.cpp
         constant.cpp named_tensors.cpp detail/*layout.cpp detail/model_*.cpp detail/parameter_groups.cpp
         detail/safetensors_header.cpp)
