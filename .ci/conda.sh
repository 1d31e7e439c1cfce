# Sourced after scripts/common.sh.

# Installs packages from conda-forge: conda_packages DIR PACKAGE...
conda_packages() {
  local directory=$PWD/$1 action=create
  shift
  [[ -d $directory/conda-meta ]] && action=install
  echo "Installing from conda-forge, in $directory: $*"
  micromamba "$action" --quiet --yes --prefix "$directory" --override-channels -c conda-forge "$@"
}

# torch_sparse is built only for an older torch and Python, so it has an environment of its own.
install_torch_sparse() {
  conda_packages build/torch-sparse python=3.12 pip 'pytorch=*=cpu*' pytorch_geometric pytorch_sparse \
    hypothesis pytest pytest-timeout
  python_packages build/torch-sparse build
  install_package build/torch-sparse --ignore-requires-python
}

# Installs CUDA's compiler and static runtime, and sets `nvcc`. It can't use GCC 16 for host code.
install_cuda() {
  conda_packages build/cuda cuda-version=13.0 cuda-cccl cuda-cudart-dev cuda-cudart-static \
    cuda-cuobjdump cuda-driver-dev cuda-nvcc-impl cuda-nvcc-tools gxx_impl_linux-64=15
  export CUDAHOSTCXX=$PWD/build/cuda/bin/x86_64-conda-linux-gnu-g++
  nvcc=$PWD/build/cuda/bin/nvcc
}

# Installs a current gRPC with a toolchain for it, and sets `current` to their directory. What it
# builds runs on glibc 2.28, and on any x86-64.
install_current_grpc() {
  conda_packages build/current-grpc ccache cmake gmock gtest gxx libcurl libgrpc ninja nlohmann_json \
    patchelf prometheus-cpp sysroot_linux-64=2.28
  current=$PWD/build/current-grpc
}

# configure_with_current_grpc DIR [CMAKE_OPTION...]
configure_with_current_grpc() {
  cmake --preset release -B "$@" --log-level=WARNING -DCMAKE_PREFIX_PATH="$current" \
    -DCMAKE_C_COMPILER="$current/bin/gcc" -DCMAKE_CXX_COMPILER="$current/bin/g++" \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$current/bin/ccache" >/dev/null
}
