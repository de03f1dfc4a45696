# For linux-aarch64. fetch.sh adds the rest.
name: skewline-arm-target
channels:
  - conda-forge
dependencies:
  - python=3.11
  - libprotobuf=6.33.5
  - libhwy
  - fmt=12
  - zlib=1
