# Sets of images: CIFAR, folders, HDF5 arrays and packs.
find_package(HighFive REQUIRED)
find_package(LibArchive 3.4 REQUIRED)
find_package(utf8proc REQUIRED)
set(image_data_set_up
  image_data.cpp image_pack.cpp folders/annotations.cpp folders/class_folders.cpp
  folders/false_classes.cpp folders/split_lists.cpp
  folders/folder_data.cpp folders/ignored.cpp folders/imagenet.cpp folders/label_search.cpp
  folders/layout.cpp folders/names.cpp folders/splits.cpp folders/table_classes.cpp
  folders/version_1.cpp formats/cifar.cpp formats/class_list.cpp formats/class_map.cpp
  formats/hdf5_data.cpp formats/image_index.cpp formats/label_columns.cpp formats/label_file.cpp
  formats/label_rows.cpp formats/pickle.cpp formats/unicode_names.cpp formats/hdf5/array_labels.cpp
  formats/hdf5/arrays.cpp formats/hdf5/file.cpp formats/hdf5/library.cpp
  formats/hdf5/output.cpp formats/hdf5/pack.cpp formats/hdf5/stored_bytes.cpp io/archive.cpp)
set(image_data_files folders/file_list.cpp folders/listing.cpp folders/manifest.cpp
  formats/pickle_objects.cpp io/open_file.cpp)
target_sources(millrace PRIVATE ${image_data_set_up} ${image_data_files}
  formats/cifar_batch.cpp formats/hdf5/array_images.cpp formats/hdf5/lzf.cpp)
target_link_libraries(millrace PRIVATE HDF5::HDF5 LibArchive::LibArchive utf8proc::utf8proc)
millrace_optimise_less(-Og ${image_data_set_up})
millrace_optimise_less(-O1 ${image_data_files})
