name: skewline-arm-tools
channels:
  - conda-forge
dependencies:
  - gxx_linux-aarch64=15
  - qemu-execve-aarch64
  - libprotobuf=6.33.5  # for protoc, which must match the library in target.yml
