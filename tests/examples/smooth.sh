#!/usr/bin/env bash
# Runs the program that is its argument on files with known answers.
set -euo pipefail
program=$1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

# rows COUNT EXPRESSIONS: x,y,w for each i, where u is a uniform noise of standard deviation 0.29.
rows() {
  awk "BEGIN { print \"x,y,w\"; pi = atan2(0, -1); s = 1
    for (i = 0; i < $1; i++) { s = s * 16807 % 2147483647; u = s / 2147483647 - 0.5; w = 1; $2
      printf \"%.12g,%.12g,%.12g\n\", x, y, w } }" >in.csv
}
smooth() { "$program" in.csv --x x "$@" >out.csv 2>log; }
fail() { echo "failed: $1" && cat log && exit 1; }
each_row() { awk -F, "NR > 1 && !($1) { bad = 1 } END { exit bad || NR < 2 }" out.csv || fail "$1"; }
bandwidth() {
  sed -n 's/.*bandwidth of \([^,]*\),.*/\1/p' log | awk "{ h = \$1 + 0 } END { exit !(h > 0 && $1) }" || fail "$1"
}
refused() {
  if smooth "${@:2}" || ! grep -qF -- "$1" log; then fail "${*:2} should say: $1"; fi
}

# Five years of hours keep their daily cycle. Bias and noise balance at 1.6 hours.
rows 43800 'x = i; y = sin(2 * pi * i / 24) + u'
smooth --y y
bandwidth '1.3 < h && h < 1.9'
(($(wc -c <smooth.svg) < 2000000)) || fail "the picture is not thinned"

# Ties and a far row hide no cycle.
rows 5000 'x = i ? int(i / 250) : 1e9; y = sin(2 * pi * x / 3) + u'
smooth --y y
bandwidth 'h < 0.4'

# shellcheck disable=SC2016 # the dollars are awk's
{
  # Noise with a correlation of 0.8 and a deviation of 1 is not followed, and the band allows for it.
  rows 365 'x = i; e = 0.8 * e + 2.08 * u; y = 10 + e'
  smooth --y y
  each_row '($2 - 10) ^ 2 < 0.36 && $4 < 10 && 10 < $5'

  rows 2000 'x = int(30.5 + 3 * sqrt(-2 * log((i + 0.5) / 2000)) * cos(2 * pi * u))'
  smooth --density
  each_row '$2 < 0.145'

  rows 50 'x = i; y = i * i'
  smooth --y y --degree 2 --bandwidth 9 --band simultaneous
  each_row '($2 - $1 * $1) ^ 2 < 1e-10'

  rows 200 'x = i; y = i % 25 == 12 ? 500 : i / 10 + u / 10; w = y < 500'
  smooth --y y --robust 3
  each_row '($2 - $1 / 10) ^ 2 < 0.01'
  grep -q 'no weight to 8 outlying' log || fail "8 outliers"
  smooth --y y --weights w
  each_row '($2 - $1 / 10) ^ 2 < 0.01'

  rows 6000 'x = (i + 0.5) / 6000; w = 2 * x'
  smooth --density --lower 0 --upper 1 --bandwidth 0.05
  each_row '($2 - 1) ^ 2 < 1e-10 && ($3 - $1) ^ 2 < 1e-10'
  smooth --density --weights w --lower 0 --upper 1
  each_row '($3 - $1 * $1) ^ 2 < 1e-4'
}

refused 'rows lie beyond --lower' --density --lower 0.5
refused '--y is required'
refused '--degree: 3 not in {0,1,2}' --y y --degree 3
refused '--band: wide not in {pointwise,' --y y --band wide
refused 'takes none of' --density --robust 3
refused '--decimal: dot not in' --y y --decimal dot
refused '--separator needs' --y y --separator ';;'

# printed X...: the program prints each x as the file has it.
printed() {
  { echo x,y && printf '%s,1\n' "$@"; } >in.csv
  smooth --y y --bandwidth 1
  cmp <(cut -d, -f1 in.csv) <(cut -d, -f1 out.csv) || fail "$*"
}
printed 2024-05-01T12:00:00.{0,2,4,6,8}00
printed 2024-05-0{1,2,3}T12:00:00.000001
printed 1958-03-29 1969-12-31 2024-02-29
printed 17145648001234{56,57,58}
printed 0.1 0.3 0.30000000000000004
