#!/usr/bin/env bash
# Runs ./run on made-up machines, whose package managers only write down what they are asked.
# shellcheck disable=SC2016 # the scripts in single quotes expand their own variables
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir bin clone
cp "$root/run" clone
for program in dirname getconf grep env cat mkdir chmod rm; do ln -s "$(command -v $program)" bin; done

# fake COMMAND SCRIPT
fake() {
  printf '#!/bin/sh\n%s\n' "$2" >"bin/$1"
  chmod +x "bin/$1"
}

# expect STATUS PATTERN ARGS: what ./run ARGS prints for a user who is not root.
expect() {
  local status=0
  env EUID=1000 "PATH=$work/bin" "$BASH" clone/run "${@:3}" >log 2>&1 || status=$?
  if [[ $status != "$1" ]] || ! grep -q -- "$2" log; then
    cat log
    echo "wrong: ./run ${*:3} ends with $status, and should end with $1 and print $2"
    exit 1
  fi
}

fake c++ ''
fake flock ''
fake cmake 'echo "cmake $*"'
fake ctest ''
fake dpkg-query 'case $* in *libeigen3-dev | *libpcre2-dev) ;; *) echo "install ok installed" ;; esac'
fake apt-get 'echo "ran apt-get $*"'
advice='as root: apt-get install libeigen3-dev libpcre2-dev$'
expect 2 "$advice" test
fake sudo 'echo "sudo: a password is required" >&2; exit 1'
expect 2 "$advice" test
fake sudo 'exec "$@"'
expect 0 '^ran apt-get install .* libeigen3-dev libpcre2-dev$' test

# This Homebrew links nothing, as the real one does with LLVM.
rm bin/{apt-get,dpkg-query,sudo}
fake brew "kegs='$work/kegs'"'
case $1 in
  list) test -d "$kegs/$2" ;;
  --prefix) echo "$kegs/$2" ;;
  install)
    echo "ran brew $*"
    shift
    for formula; do
      mkdir -p "$kegs/$formula/bin"
      echo "#!/bin/sh" >"$kegs/$formula/bin/clang++"
      chmod +x "$kegs/$formula/bin/clang++"
    done ;;
esac'
expect 0 '^ran brew install llvm@14$' portable sanitize
expect 0 "preset threads -DCMAKE_CXX_COMPILER=$work/kegs/llvm@19/bin/clang++" portable threads
expect 2 'g++-aarch64-linux-gnu, for which Homebrew has no formula' portable aarch64
mkdir -p clone/tests/fuzz
fake clang++ '' # Apple's, which has no libFuzzer
fake fuzz.sh 'command -v clang++'
mv bin/fuzz.sh clone/tests/fuzz
expect 0 "^$work/kegs/llvm/bin/clang++" fuzz
