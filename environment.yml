# What Millrace builds and runs with. `./run` installs it into .deps/env.
name: millrace
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - cmake>=3.29,<5
  - ninja>=1.11
  - ccache>=4.8
  - tbb-devel>=2022.3,<2024  # the first that keeps to a CPU quota
  - onednn>=3.11,<4 *threadpool*  # for threadpool_iface::wait
  - libhwy>=1.2,<2
  - hdf5>=1.14,<3 nompi*
  - highfive>=2.10,<4
  - nlohmann_json>=3.11,<4
  - cli11>=2.4,<3
  - fmt>=11,<13
  - tomlplusplus>=3.3,<4
  - libcurl>=8,<9
  - openssl>=3,<4
  - libdeflate>=1.20,<2
  - libiconv>=1.17,<2
  - catch2>=3.8,<4
  - libpng>=1.6,<2
  - libjpeg-turbo>=3,<4
  - libopencv>=4.10,<6 headless*
  - libarchive>=3.7,<4 lgpl*  # the other build links liblzo2, which is GPL
  - libheif>=1.19,<2 lgpl*
  - libparquet>=21,<26 *cpu
  - libutf8proc>=2.9,<3
  - pcre2>=10.42,<11
  - zlib>=1.3,<2
  - openmpi>=5,<6
  - mold>=2.30,<3
  - xz>=5.4,<6
  - patchelf>=0.17,<1
  # For python/ and its tests.
  - python>=3.12,<3.15
  - nanobind>=2.9,<3
  - numpy>=2,<3
  - pytest>=8,<10
