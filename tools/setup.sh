# Sourced by ./dev. Each need_ function installs what is missing, or says what to install.

export TPU_SKIP_MDS_QUERY=1

need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "note: this step needs what Debian calls: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
      missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  echo "installing ${missing[*]}" >&2
  if ! { "${as_root[@]}" apt-get update -qq &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${missing[@]}"; } >/dev/null; then
    echo "error: run this as root, then try again: apt-get install ${missing[*]}" >&2
    exit 1
  fi
}

need_build_tools() {
  need_packages gcc libc6-dev ninja-build libelf-dev libzstd-dev libjansson-dev libinih-dev \
    libprotobuf-c-dev protobuf-c-compiler libpng-dev zlib1g-dev libsleef-dev
}

# Puts a Python with tests/requirements.txt first on the path, and the checkout's package on its own.
need_python() {
  local venv=${TPUSIM_DEV_VENV:-$PWD/.venv}
  if ! cmp -s tests/requirements.txt "$venv/requirements.txt"; then
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3 python3-venv
    [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
    "$venv/bin/pip" install -q --disable-pip-version-check -r tests/requirements.txt
    cp tests/requirements.txt "$venv/requirements.txt"
  fi
  export PATH=$venv/bin:$PATH PYTHONPATH=$PWD/python MYPYPATH=$PWD/python
}

need_test_tools() {
  need_build_tools
  need_packages libcriterion-dev util-linux binutils
}

need_python_test_tools() {
  need_python
  need_packages binutils chromium locales
}

need_linters() {
  need_test_tools
  need_packages clang-format clang-tidy libclang-rt-14-dev
  need_python
}

need_wheel_tools() {
  need_build_tools
  need_packages python3 python3-venv
}

need_fuzz_tools() {
  need_build_tools
  need_packages clang libclang-rt-14-dev
  need_python
}
