# The reference and the rivals of `./run bench` and `./run test --peers`, installed into .deps/peers.
name: millrace-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.12,<3.14
  - pytorch-cpu>=2.10,<3
  - torchvision>=0.25,<1
  - h5py>=3.12,<4
  - scikit-learn>=1.6,<2
  - safetensors>=0.4,<1
  - transformers>=4.50,<6
  - tensorboard>=2.16,<3
  - timm>=1.0,<2
  - accelerate>=1.10,<2
  - pytest>=8,<10
  - pyarrow>=21,<26
  - datasets>=4,<6
  - webdataset>=1,<2
