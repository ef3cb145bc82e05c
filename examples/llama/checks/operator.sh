#!/usr/bin/env bash
# Usage: operator.sh CHECKS BACKEND [ARGS]
# Runs llama.cpp's own tests of the operators on the backend, and prints their count. CHECKS is the
# build folder of this one, and ARGS go to test-backend-ops.
set -euo pipefail
operators=(FLASH_ATTN_EXT LIGHTNING_INDEXER GATED_DELTA_NET RWKV_WKV7)
tests=("$1/bin/test-backend-ops" -b nadaraya -o "$(IFS=,; echo "${operators[*]}")")
log=$1/operator.log
export GGML_BACKEND_PATH=$2

fail() {
  echo "error: $1" >&2
  exit 1
}

refusal=$(LD_PRELOAD=$1/libother_version.so "${tests[@]}" 2>&1) && fail "it ran in another ggml"
[[ $refusal == *"built for ggml "*"but this is ggml 0.0.1"*"Build it again"* ]] || fail "the refusal is unclear: $refusal"

"${tests[@]}" "${@:3}" >"$log" 2>&1 || fail "some tests failed: $(grep -m 9 FAIL "$log")"
grep 'nadaraya: flash attention is active' "$log"
for name in "${operators[@]}"; do
  passed=$(grep -c "$name(.*OK" "$log") || fail "no test of $name ran"
  echo "$name: $passed passed, $(grep -c "$name(.*not supported" "$log" || true) declined"
done
