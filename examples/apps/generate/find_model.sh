#!/usr/bin/env bash
# Usage: find_model.sh FOLDER_OR_HUB_NAME DOWNLOADS
# Prints the folder of a model. A hub name is first downloaded, once, into DOWNLOADS.
set -euo pipefail
name=$1
if [[ -e $name || ! $name =~ ^[[:alnum:]][[:alnum:]._-]*(/[[:alnum:]][[:alnum:]._-]*)?$ ]]; then
  printf '%s\n' "$name"
  exit
fi
folder=$2/$name
patience=${HF_HUB_DOWNLOAD_TIMEOUT:-20}
revision=main

give_up() {
  echo "error: $name is no folder, and $1" >&2
  exit 1
}

# Prints the HTTP status and curl's error. The token stays out of the arguments, which ps shows.
request() {
  { [[ -z ${HF_TOKEN:-} ]] || echo "Authorization: Bearer $HF_TOKEN"; } |
    curl --header @- --fail --location --retry 4 --retry-max-time 60 --continue-at - \
      --connect-timeout "$patience" --speed-time "$patience" --write-out '%{http_code} %{errormsg}' \
      --output "$folder/$1.part" "${@:2}" "${HF_ENDPOINT:-https://huggingface.co}/$name/resolve/$revision/$1"
}

size_of() { if [[ -f $1 ]]; then wc -c <"$1"; else echo 0; fi; }

# fetch FILE CURL_OPTIONS...: fails only if the hub has no such file, and gives up on any other
# trouble. A file gets its name only when it is whole.
fetch() {
  [[ ! -f $folder/$1 ]] || return 0
  echo "Downloading $name/$1" >&2
  local part=$folder/$1.part answer code furthest=0 idle=0
  until answer=$(request "$@"); do
    code=$?
    case $code:$answer in
      22:404* | 37:*) return 1 ;; # 37 is curl's 404 for a file: address
      22:401* | 22:403*)
        give_up "the hub refuses its $1 (HTTP ${answer%% *}). Check the name; a private or gated model needs an HF_TOKEN with access"
        ;;
      22:429*) give_up "the hub limits the rate of requests (HTTP 429). Try again later, or with an HF_TOKEN" ;;
      33:*) rm -f "$part" ;; # the server cannot resume
    esac
    # curl retries a busy server by itself, but resumes a broken transfer only when it is called again.
    if (($(size_of "$part") > furthest)); then
      furthest=$(size_of "$part")
    elif [[ ! $code =~ ^(16|18|33|52|55|56|92)$ ]] || ((++idle > 2)); then
      give_up "its $1 could not be downloaded: ${answer#* }"
    fi
  done
  mv "$part" "$folder/$1" || exit
}

# The same for a file that a model may lack. The hub is asked for it only once.
fetch_if_there() {
  [[ ! -f $folder/$1.absent ]] || return
  fetch "$1" --silent || { touch "$folder/$1.absent" && false; }
}

refuse_adapter() { give_up "it is an adapter, which is not supported: merge it into the weights"; }

# A second download of the model waits for the first.
mkdir -p "$folder"
exec 9<"$folder"
flock 9

if ! fetch config.json --silent --dump-header "$folder/config.headers"; then
  ! fetch adapter_config.json --silent || refuse_adapter
  give_up "the hub has no such model, or it has no config.json (HTTP 404)"
fi
# All files, and all parts of a file, come from the commit of config.json.
commit=$(grep -is '^x-repo-commit:' "$folder/config.headers" | grep -oE -m 1 '[0-9a-f]{40}') || true
revision=${commit:-main}

! fetch_if_there adapter_config.json || refuse_adapter
fetch tokenizer.json --silent || give_up "the hub has no tokenizer.json for it"
for file in generation_config.json tokenizer_config.json special_tokens_map.json added_tokens.json; do
  fetch_if_there $file || true
done
index=model.safetensors.index.json
if [[ -f $folder/$index ]] || ! fetch model.safetensors --progress-bar; then
  fetch $index --silent || give_up "the hub has no weights in safetensors for it"
  grep -o '"[[:alnum:]._-]*\.safetensors"' "$folder/$index" | tr -d '"' | sort -u | while read -r shard; do
    fetch "$shard" --progress-bar || give_up "the hub lacks its $shard"
  done
fi
printf '%s\n' "$folder"
