# Sourced by the other scripts. Installs what they need, saying what, and builds under build/.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# With relative paths and one name for the compiler, the builds under build/ share ccache's objects.
export CCACHE_BASEDIR=$PWD CXX=${CXX:-g++}

# Installs those of the named Debian or Ubuntu packages that are missing.
system_packages() {
  local name missing=() as_root=()
  for name; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing with apt: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs dependency groups of pyproject.toml in a virtual environment: python_packages DIR GROUP...
python_packages() {
  local directory=$1
  shift
  echo "Installing with pip, in $directory: the groups $* of pyproject.toml"
  [[ -x $directory/bin/pip ]] || python3 -m venv "$directory"
  "$directory/bin/pip" install --quiet 'pip>=25.1'
  "$directory/bin/pip" install --quiet "${@/#/--group=}"
}

install_toolchain() {
  system_packages ca-certificates ccache g++ libabsl-dev libcivetweb-dev libcurl4-openssl-dev \
    libgmock-dev libgrpc++-dev libgtest-dev libprotobuf-dev libssl-dev ninja-build nlohmann-json3-dev \
    openssl pkg-config prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc python3-dev \
    python3-venv zlib1g-dev
}

# Builds the package and the program into an environment: install_package DIR [PIP_OPTION...]
install_package() {
  CMAKE_CXX_COMPILER_LAUNCHER=ccache "$1/bin/pip" install --quiet --no-build-isolation \
    -C build-dir="$1-build" "${@:2}" .
}

# Builds the package and the program into build/venv, with these further groups, and puts that
# first on PATH.
install_batchwire() {
  install_toolchain
  python_packages build/venv build "$@"
  export PATH=$PWD/build/venv/bin:$PATH
  echo "Building batchwire, which takes a few minutes the first time"
  install_package build/venv
}

# Builds the C++ tests with a preset of CMakePresets.json. Further arguments go to the build.
build_preset() {
  cmake --preset "$1" --log-level=WARNING >/dev/null
  cmake --build --parallel "$(nproc)" --preset "$@"
}

# Copies the shared libraries that programs need, but for glibc's: copy_libraries DIR PROGRAM...
copy_libraries() {
  ldd "${@:2}" | awk '$2 == "=>" { print $3 }' | sort -u |
    grep -Ev '/lib(c|dl|m|pthread|resolv|rt)\.so' | xargs cp -L --remove-destination -t "$1"
  strip --strip-debug "$1"/*
}
