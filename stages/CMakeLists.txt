millrace_add_sources(*.cpp detail/*.cpp
  SET_UP bad_samples.cpp checkpoint.cpp data_parallel.cpp progress.cpp replicas.cpp
         run_folder.cpp run_state.cpp detail/*checkpoint*.cpp detail/replica_*.cpp detail/*_file*.cpp
         detail/folder_lock.cpp detail/model_room.cpp
         detail/run_logs.cpp detail/utilisation_poller.cpp)
