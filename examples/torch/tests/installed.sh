#!/usr/bin/env bash
# Usage: installed.sh PYTHON WHEEL
# Installs the package outside the checkout, from a wheel, from a source package and from the last
# commit by a git URL. Each has to generate the text that transformers' own attention does.
set -euo pipefail
root=$(cd "$(dirname "$0")/../../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"$1" -m pip install -q --target tools build
PYTHONPATH=tools "$1" -m build --sdist --outdir . "$root/examples/torch" >/dev/null
for source in "$2" ./*.tar.gz "git+file://$root#subdirectory=examples/torch"; do
  rm -rf site
  "$1" -m pip install -q --no-deps --target site "$source"
  PYTHONPATH=site "$1" - <<'END'
import nadaraya_torch.transformers
from transformers import pipeline

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
ours, theirs = (
    pipeline("text-generation", name, dtype="float32", model_kwargs={"attn_implementation": kind})(
        "The capital of France is", max_new_tokens=12, do_sample=False
    )
    for kind in ("nadaraya", "sdpa")
)
print(nadaraya_torch.__file__, ours)
assert ours == theirs
END
done
