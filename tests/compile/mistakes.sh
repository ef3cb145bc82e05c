#!/usr/bin/env bash
# Usage: mistakes.sh COMPILER FLAGS...
set -euo pipefail
source=$(dirname "$0")/mistakes.cpp
wanted=$(sed -n 's|.*// says: ||p' "$source")
[[ $("$1" --version) != *clang* ]] || set -- "$@" -ferror-limit=0
output=$("$@" -fsyntax-only -DMISTAKES "$source" 2>&1 || true)
errors=$(grep 'error:' <<<"$output")

fail() {
  printf '%s, but the errors are:\n%s\n' "$1" "$errors"
  exit 1
}

[[ $(wc -l <<<"$errors") -eq $(wc -l <<<"$wanted") ]] || fail "Each mistake should give one error"
while read -r count words; do
  [[ $(grep -cF "$words" <<<"$errors") -eq $count ]] || fail "$count should say \"$words\""
done < <(sort <<<"$wanted" | uniq -c)
while read -r name; do
  grep -qF "$name" <<<"$output" || fail "The compiler should print $name"
done < <(sed -n 's|.*// names: ||p' "$source")
