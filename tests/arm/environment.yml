name: skewline-arm
channels:
  - conda-forge
dependencies:
  - gxx_linux-aarch64
  - qemu-execve-aarch64
