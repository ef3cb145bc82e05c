#!/usr/bin/env bash
# Usage: fuzz.sh FOLDER SECONDS
# Builds the fuzzer in FOLDER, and runs it on each parser from a few small valid files.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$1"/{safetensors,csv,tokenizer}
cd "$1"

header='{"w":{"dtype":"F16","shape":[1,2],"data_offsets":[0,4]},"__metadata__":{"a":"b"}}'
printf "\\x$(printf %x ${#header})\\0\\0\\0\\0\\0\\0\\0%s1234" "$header" >safetensors/seed
printf 'title\n"x";y\n2024-02-29T10:30:00.5+01:00;"1.234,5"\n20240301;NA\n' >csv/dates
printf 'n,x,y\na,15.01.21 1:30 PM,1\n# b\nc,3 Feb 2021,2\nTotal,1/2/2021,3\n' >csv/totals
printf '\xff\xfex\0,\0y\0\n\0001\0,\0002\0' >csv/wide
cat >tokenizer/bytes <<'END'
ab 1<e>é
{"added_tokens":[{"id":9,"content":"<e>"}],"normalizer":{"type":"NFC"},"pre_tokenizer":{"pretokenizers":[{"type":"Digits","individual_digits":true},{"type":"Split","behavior":"Isolated","pattern":{"Regex":"\\s+"}},{"type":"ByteLevel"}]},"model":{"vocab":{"a":0,"b":1,"ab":2},"merges":["a b"]}}
END
cat >tokenizer/characters <<'END'
a b
{"normalizer":{"normalizers":[{"type":"Prepend","prepend":"a"},{"type":"Replace","pattern":{"String":" "},"content":"b"}]},"post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"s"}},{"Sequence":0}],"special_tokens":{"s":{"ids":[3]}}},"model":{"byte_fallback":true,"unk_token":"a","vocab":{"a":0,"<0x62>":1,"aa":2},"merges":[["a","a"]]}}
END

read -ra libraries <<<"$(pkg-config --cflags --libs eigen3 libpcre2-8 libutf8proc icu-uc icu-i18n) -lcsv"
# libcsv and date have no file for pkg-config.
if prefix=$(brew --prefix 2>/dev/null); then libraries+=("-I$prefix/include" "-L$prefix/lib"); fi
clang++ -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all "-I$root" "-I$root/include" \
  "$root/tests/fuzz/parsers.cpp" "$root"/examples/apps/{generate/tokenizer,smooth/{points,table,text,values}}.cpp \
  "${libraries[@]}" -o fuzzer
for parser in safetensors csv tokenizer; do
  NADARAYA_PARSER=$parser ./fuzzer "$parser" "-max_total_time=$2" -max_len=1000 -timeout=10 -malloc_limit_mb=256 2>&1 | tail -n 30 | grep -v '^#\|^"'
done
