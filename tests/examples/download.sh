#!/usr/bin/env bash
# Checks which files find_model.sh downloads, with a curl that serves a folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir bin hub
cat >bin/curl <<'END'
#!/usr/bin/env bash
while (($# > 1)); do
  [[ $1 != --output ]] || output=$2
  shift
done
if [[ ${1##*/} == "${BROKEN:-}" ]]; then
  printf 503 && exit 22
elif [[ ! -f hub/${1##*/} ]]; then
  printf 404 && exit 22
fi
mkdir -p "${output%/*}" && cp "hub/${1##*/}" "$output" && printf 200
END
chmod +x bin/curl
PATH=$work/bin:$PATH
files=({config,generation_config,tokenizer,tokenizer_config}.json model.safetensors)
for file in "${files[@]}"; do echo "$file" >"hub/$file"; done
find_model() { "$root/examples/apps/generate/find_model.sh" owner/model models; }

# A failure of the server does not mean that the model has no such settings.
if BROKEN=generation_config.json find_model 2>log; then exit 1; fi
grep 'generation_config.json could not be downloaded' log

folder=$(find_model)
for file in "${files[@]}"; do cmp "hub/$file" "$folder/$file"; done
[[ ! -e $folder/added_tokens.json ]] || exit 1

# The next run asks for nothing, not even for the files that the model lacks.
BROKEN=added_tokens.json find_model 2>log
[[ ! -s log ]]
