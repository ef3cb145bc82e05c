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
headers=(--header 'Accept: */*')
[[ -z ${HF_TOKEN:-} ]] || headers+=(--header "Authorization: Bearer $HF_TOKEN")

# A file gets its name only when it is whole.
fetch() {
  [[ ! -f $folder/$1 ]] || return 0
  echo "Downloading $name/$1" >&2
  answer=$(curl --fail --location --create-dirs "${headers[@]}" --output "$folder/$1.part" \
    --write-out '%{http_code}' "${2:---progress-bar}" \
    "${HF_ENDPOINT:-https://huggingface.co}/$name/resolve/main/$1") && mv "$folder/$1.part" "$folder/$1"
}

# These settings change the tokens, so only the word that there is no such file lets us go on.
fetch_if_there() {
  [[ -f $folder/$1.absent ]] || fetch "$1" --silent || {
    (($? == 37)) || [[ $answer == 404 ]] || return # 37 is curl's 404 for a file: address
    touch "$folder/$1.absent"
  }
}

give_up() {
  echo "error: $name is no folder, and its $1 could not be downloaded" >&2
  exit 1
}

for file in config.json tokenizer.json; do fetch $file || give_up $file; done
for file in generation_config.json tokenizer_config.json special_tokens_map.json added_tokens.json; do
  fetch_if_there $file || give_up $file
done
index=model.safetensors.index.json
if [[ -f $folder/$index ]] || ! fetch model.safetensors; then
  fetch $index || give_up model.safetensors
  grep -o '"[[:alnum:]._-]*\.safetensors"' "$folder/$index" | tr -d '"' | sort -u | while read -r shard; do
    fetch "$shard" || give_up "$shard"
  done
fi
printf '%s\n' "$folder"
