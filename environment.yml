name: skewline
channels:
  - conda-forge
dependencies:
  # Libraries that the product links or loads
  - libonnx=1.22
  - onnxruntime-cpp=1.24.2=*cpu
  - onednn=3.13.4=threadpool*
  - libhwy=1.4
  - cli11=2
  - fmt=12
  - nlohmann_json=3
  - libzip=1
  - zlib=1
  - indicators=2
  - utfcpp=4
  - xxhash=0.8
  - mpich=5
  # The Python package
  - python=3.11
  - nanobind=2
  - numpy=2
  # Building
  - cxx-compiler=2
  - cmake
  - ninja
  - ccache
  - patchelf
  - pip
  - wheel
  # Tests, their oracles, and lint
  - gtest
  - pytest
  - onnx=1.22
  - onnxruntime=1.26.0=*cpu
  - clang-tools=22
  - clang-22  # the built-in headers that clang-tidy needs
  - ruff=0.16
  - mypy=2
  # The examples
  - pillow
  - scikit-learn
  - huggingface_hub
  - jinja2
  - tokenizers
