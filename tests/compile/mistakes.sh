#!/usr/bin/env bash
# Usage: mistakes.sh COMPILER FLAGS...
set -euo pipefail
source=$(dirname "$0")/mistakes.cpp
count=0
while read -r number words; do
  errors=$("$@" -fsyntax-only "-DMISTAKE=$number" "$source" 2>&1 | grep 'error:' || true)
  if [[ $errors != *"$words"* || $(wc -l <<<"$errors") -ne 1 ]]; then
    echo "Mistake $number should give one error with \"$words\", but gives: $errors"
    exit 1
  fi
  count=$((count + 1))
done < <(sed -n 's|^#.*if MISTAKE == \([0-9]*\) *// |\1 |p' "$source")
((count > 0))
