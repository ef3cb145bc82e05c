#!/usr/bin/env bash
# Usage: installed.sh FOLDER PYTHON
# Builds the backend outside the checkout, from an install and from the last commit by a git URL.
# With each, llama.cpp's own program has to write the text that it does alone, and llama-cpp-python
# has to run on the backend too. FOLDER has the source, the checks and the model.
set -euo pipefail
root=$(cd "$(dirname "$0")/../../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "error: line $LINENO failed" >&2; tail -n 5 log >&2' ERR
cd "$work"
cp -r "$root/examples/llama" source
cmake -S "$root" -B library -DNADARAYA_BUILD_{TESTS,EXAMPLES,BENCHMARKS}=OFF >/dev/null
cmake --install library --prefix prefix >/dev/null

model=$1/smollm2-f32.gguf
prompt=$(head -c 1500 "$1/source/docs/build.md")
write() { LD_PRELOAD=${2:-} "$1/checks/bin/llama-simple" -m "$model" -n 24 "$prompt" 2>log; }
wanted=$(write "$1")
for from in "-DCMAKE_PREFIX_PATH=$work/prefix" "-DNADARAYA_GIT=file://$root"; do
  rm -rf build
  cmake -S source -B build -G Ninja "-DLLAMA_SOURCE=$1/source" "$from" >/dev/null 2>&1
  cmake --build build >/dev/null
  text=$(write "$1" "$work/build/libggml-nadaraya.so")
  grep 'nadaraya: flash attention is active' log
  grep -q 'Flash Attention enabled' log
  grep 'nadaraya: it ran [0-9]\{3,\} operators' log
  [[ $text == "$wanted" ]]
  echo "${from%%=*}: ${text#"$prompt"}"
done

"$2" -m pip install -q --target site diskcache jinja2
LLAMA_CPP_LIB_PATH=$1/checks/bin PYTHONPATH=site:$1/python "$2" - "$work/build/libggml-nadaraya.so" "$model" "$prompt" <<'END'
import ctypes
import sqlite3  # first, so that it gets the C++ library of its own environment
import sys

import llama_cpp

ggml = ctypes.CDLL(llama_cpp.llama_cpp._lib._name, ctypes.RTLD_GLOBAL)
ggml.ggml_backend_load.restype = ggml.ggml_backend_reg_get_proc_address.restype = ctypes.c_void_p
backend = ctypes.c_void_p(ggml.ggml_backend_load(sys.argv[1].encode()))
model = llama_cpp.Llama(sys.argv[2], n_ctx=1024, flash_attn=True, verbose=False)
print("llama-cpp-python:", model(sys.argv[3], max_tokens=24, temperature=0)["choices"][0]["text"])
calls = ggml.ggml_backend_reg_get_proc_address(backend, b"nadaraya_calls")
assert ctypes.CFUNCTYPE(ctypes.c_long)(calls)() >= 24 * 30
END
