#!/usr/bin/env bash
# Runs find_model.sh against a hub on loopback that fails in the ways that real ones do.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
cd "$work"
mkdir bin hub
mkfifo announcement
python3 "$root/tests/examples/hub.py" >announcement 2>server.log &
server=$!
trap 'kill $server; rm -rf "$work"' EXIT
read -r port <announcement
export HF_ENDPOINT=http://127.0.0.1:$port HF_TOKEN=hf_made_up HF_HUB_DOWNLOAD_TIMEOUT=1 no_proxy=127.0.0.1

# This curl notes its arguments.
printf '#!/usr/bin/env bash\necho "$*" >>arguments\nexec %q "$@"\n' "$(command -v curl)" >bin/curl
chmod +x bin/curl
PATH=$work/bin:$PATH

files=({config,generation_config,tokenizer,tokenizer_config}.json model.safetensors)
for file in "${files[@]}"; do { echo "$file" && seq 2000; } >"hub/$file"; done
find_model() { "$root/examples/apps/generate/find_model.sh" owner/model models; }
fail() { echo "failed: $1" && cat log requests && exit 1; }
start_again() { rm -rf models hub/*.faults && : >requests; }
spoil() { printf '%s\n' "${@:2}" >"hub/$1.faults"; }
downloads() {
  folder=$(find_model 2>log) || fail "$1"
  for file in "${files[@]}"; do cmp "hub/$file" "$folder/$file" || fail "$1"; done
}
refuses() { if find_model 2>log || ! grep -q "^error: .*$1" log; then fail "it should say: $1"; fi; }
asked() { grep -q "$1" requests || fail "no request has $1"; }

spoil config.json 429
spoil tokenizer.json 503
spoil tokenizer_config.json stall
spoil model.safetensors cut 503 cut cut cut
downloads "a busy hub"
asked '/\(c0ffee\)*c0ff/model.safetensors bytes=4000- Bearer hf_made_up'
if grep hf_made_up arguments; then fail "the token is an argument"; fi
[[ ! -e $folder/added_tokens.json ]] || fail "a file that the model lacks"

# The next run asks for nothing, not even for the files that the model lacks.
: >requests
downloads "a second run"
[[ ! -s log && ! -s requests ]] || fail "a second run asks again"

# A failure of the server does not mean that the model has no such file. The next run resumes.
start_again
spoil generation_config.json 501
refuses 'generation_config.json could not be downloaded: .*501'
spoil model.safetensors cut 401
refuses 'refuses its model.safetensors (HTTP 401).*HF_TOKEN'
: >requests
spoil model.safetensors whole
downloads "a server that cannot resume"
asked 'model.safetensors bytes=1000-'

start_again
spoil model.safetensors slow slow
find_model >/dev/null 2>first.log &
first=$!
downloads "the second of two at once"
wait $first || fail "the first of two at once"
[[ $(grep -c model.safetensors requests) == 1 ]] || fail "two at once download twice"

start_again
mv hub/model.safetensors hub/part-1.safetensors
refuses 'no weights in safetensors'
echo '{"weight_map": {"w": "part-1.safetensors"}}' >hub/model.safetensors.index.json
files=(part-1.safetensors)
downloads shards

start_again
touch hub/adapter_config.json
refuses adapter
start_again
rm hub/config.json
refuses adapter
start_again
rm hub/adapter_config.json
refuses 'no such model'
