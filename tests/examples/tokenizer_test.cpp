#include "examples/apps/generate/tokenizer.hpp"

#include "tests/examples/files.hpp"

namespace tests {
namespace {

using nlohmann::json;

TEST(Tokenizer, MergesByRankWithinWords) {
  const generate::Tokenizer tokenizer(json::parse(R"({
    "added_tokens": [{"id": 20, "content": "<e>"}, {"id": 21, "content": "<e>!"}],
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "ByteLevel"},
    "model": {"vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "ba": 4, "Ġa": 5, "Ã": 6, "©": 7, "aĠ": 8},
              "merges": ["a Ġ", "b a", ["a", "b"], "Ġ a"]}})"));
  EXPECT_EQ(tokenizer.encode("aba  a<e>!e\u0301<e>"), (std::vector{0, 4, 2, 5, 21, 6, 7, 20}));
  EXPECT_EQ(tokenizer.decode(5) + tokenizer.decode(6) + tokenizer.decode(7), " aé");
  EXPECT_FAILS(tokenizer.encode("\xff"), "not UTF-8");
  EXPECT_FAILS(tokenizer.encode("a\U00050000"), "newer than the Unicode tables");
  EXPECT_EQ(tokenizer.encode("a\U0001FAFF").at(0), 0);
}

TEST(Tokenizer, RefusesAnIdThatIsNoInt) {
  const json valid = json::parse(R"({
    "added_tokens": [{"id": 1, "content": "<s>"}],
    "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}],
                       "special_tokens": {"<s>": {"ids": [1]}}},
    "model": {"vocab": {"a": 0}, "merges": []}})");
  EXPECT_EQ(generate::Tokenizer(valid).encode("a"), (std::vector{1, 0}));
  for (const char* place :
       {"/model/vocab/a", "/added_tokens/0/id", "/post_processor/special_tokens/<s>/ids/0"}) {
    for (const char* id : {"4e98", "0.5", "-1", "2147483648", "18446744073709551615", "true"}) {
      json changed = valid;
      changed[json::json_pointer(place)] = json::parse(id);
      EXPECT_REFUSED(generate::Tokenizer(changed).decode(0), "is no token id") << place << id;
    }
  }
}

/// The ids in these tests are those of AutoTokenizer in transformers 5.17.
class TokenizerFolder : public InFolder {
 protected:
  json description = json::parse(R"({
    "added_tokens": [{"id": 7, "content": "<e>", "normalized": true}],
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "model": {"vocab": {"a": 0, "b": 1, "▁": 2, "ab": 3, "ba": 4, "?": 5, "<0x63>": 6},
              "merges": ["a b", "b a"]}})");

  void write(const std::string& name, const std::string& text) {
    support::write_file(folder / name, text);
  }

  /// With a merge patch on tokenizer.json.
  std::vector<int> encode(const std::string& text, const std::string& patch = "{}") {
    json changed = description;
    changed.merge_patch(json::parse(patch));
    write("tokenizer.json", changed.dump());
    return generate::read_tokenizer(folder).encode(text);
  }

  void split_by(const std::string& pattern) {
    description["normalizer"] = nullptr;
    description["pre_tokenizer"] = {
        {"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", pattern}}}};
  }
};

TEST_F(TokenizerFolder, ANormalizedTokenIsSoughtInTheNormalizedText) {
  EXPECT_EQ(encode("a <e>b"), (std::vector{2, 0, 7, 1}));
  EXPECT_EQ(encode("<e> a"), (std::vector{7, 2, 0}));
  EXPECT_EQ(encode("a<e>b"), (std::vector{2, 3}));
}

TEST_F(TokenizerFolder, AddedTokensAreNumberedAnew) {
  const std::string patch =
      R"({"added_tokens": [{"id": 70, "content": "<e>", "normalized": false},
                           {"id": 71, "content": "ba", "normalized": false}]})";
  EXPECT_EQ(encode("a<e>b", patch), (std::vector{2, 0, 7, 2, 1}));
  EXPECT_EQ(encode("ba", patch), (std::vector{4}));
}

TEST_F(TokenizerFolder, TheModelSaysWhatBecomesOfUnknownCharacters) {
  const auto with = [&](const std::string& keys) {
    return encode("axycb", "{\"model\": {" + keys + "}}");
  };
  EXPECT_EQ(with(""), (std::vector{2, 3}));
  EXPECT_EQ(with(R"("byte_fallback": true)"), (std::vector{2, 0, 6, 1}));
  EXPECT_EQ(with(R"("unk_token": "?")"), (std::vector{2, 0, 5, 5, 5, 1}));
  EXPECT_EQ(with(R"("unk_token": "?", "fuse_unk": true)"), (std::vector{2, 0, 5, 1}));
  EXPECT_EQ(with(R"("unk_token": "?", "byte_fallback": true)"), (std::vector{2, 0, 5, 6, 5, 1}));
}

TEST_F(TokenizerFolder, ARepeatedMergeHasItsLaterRank) {
  EXPECT_EQ(encode("aba"), (std::vector{2, 3, 0}));
  EXPECT_EQ(encode("aba", R"({"model": {"merges": ["a b", "b a", "a b"]}})"),
            (std::vector{2, 0, 4}));
}

TEST_F(TokenizerFolder, ItsConfigurationChangesTheSteps) {
  const auto with = [&](const std::string& keys) {
    write("tokenizer_config.json", "{" + keys + "}");
    return encode("a<e>b<s>c");
  };
  const std::string llama = R"("tokenizer_class": "LlamaTokenizerFast")";
  EXPECT_EQ(with(llama), (std::vector{2, 0, 7, 1, 8, 6}));
  EXPECT_EQ(with(llama + R"(, "legacy": true)"), (std::vector{2, 0, 7, 2, 1, 8, 2, 6}));
  EXPECT_EQ(with(llama + R"(, "add_prefix_space": false)"), (std::vector{0, 7, 1, 8, 6}));
  EXPECT_EQ(with(R"("added_tokens_decoder": {"7": {"content": "<e>", "normalized": false}})"),
            (std::vector{2, 0, 7, 2, 1}));
  EXPECT_EQ(with(R"("pad_token": "<s>")"), (std::vector{2, 3, 8, 2}));
  EXPECT_EQ(with(R"("tokenizer_class": "CodeLlamaTokenizer")"), (std::vector{8, 2, 0, 7, 1, 8, 6}));
  EXPECT_FAILS(encode("a<FILL_ME>b"), "infilling");
  EXPECT_FAILS(with(R"("split_special_tokens": true)"), "tokenizer_config.json: split_special");
  EXPECT_FAILS(with(R"("tokenizer_class": "BertTokenizer")"), "BertTokenizer is not supported");
}

TEST_F(TokenizerFolder, AClassOnBytesHasItsOwnCuts) {
  description = json::parse(R"({
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Digits", "individual_digits": true}, {"type": "ByteLevel"}]},
    "model": {"vocab": {"1": 0, "Ġ": 1, "11": 2, "Ġ1": 3}, "merges": ["1 1", "Ġ 1"]}})");
  const auto with = [&](const std::string& keys) {
    write("tokenizer_config.json", "{" + keys + "}");
    return encode("11 1<|endoftext|>");
  };
  EXPECT_EQ(with(""), (std::vector{0, 0, 1, 0}));
  EXPECT_EQ(with(R"("tokenizer_class": "GPT2Tokenizer")"), (std::vector{2, 3, 4}));
  EXPECT_EQ(with(R"("tokenizer_class": "Qwen2Tokenizer")"), (std::vector{0, 0, 1, 0, 4}));
  write("config.json", R"({"model_type": "gpt2"})");
  EXPECT_EQ(with(R"("add_prefix_space": true)"), (std::vector{1, 2, 3, 4}));
}

TEST_F(TokenizerFolder, TheOlderFilesAddTokens) {
  write("added_tokens.json", R"({"<s>": 8})");
  EXPECT_EQ(encode("a <s>b"), (std::vector{2, 0, 8, 1}));
  write("added_tokens.json", "{}");
  write("special_tokens_map.json", R"({"bos_token": {"content": "<s>", "normalized": false}})");
  EXPECT_EQ(encode("a<s>b"), (std::vector{2, 0, 8, 2, 1}));
}

TEST_F(TokenizerFolder, WhatIsNotSupportedIsNamed) {
  const std::map<std::string, std::string> patches{
      {"dropout", R"({"model": {"dropout": 0.1}})"},
      {"continuing_subword_prefix", R"({"model": {"continuing_subword_prefix": "##"}})"},
      {"end_of_word_suffix", R"({"model": {"end_of_word_suffix": "</w>"}})"},
      {"no pair", R"({"model": {"merges": ["a b a"]}})"},
      {"lstrip", R"({"added_tokens": [{"id": 7, "content": "<e>", "lstrip": true}]})"},
      {"ByteLevel normalizer", R"({"normalizer": {"normalizers": [{"type": "ByteLevel"}]}})"},
      {"replacement",
       R"({"pre_tokenizer": {"type": "Metaspace", "split": false, "replacement": "_"}})"},
      {"RobertaProcessing", R"({"post_processor": {"type": "RobertaProcessing"}})"}};
  for (const auto& patch : patches) EXPECT_FAILS(encode("a", patch.second), patch.first);
}

TEST_F(TokenizerFolder, APatternMeansWhatItDoesInTokenizers) {
  for (const char* pattern : {R"(\w+)", R"(\p{N}{1,3}+)", "[a-z&&[^b]]", "(?m:.)", "a*"}) {
    split_by(pattern);
    EXPECT_FAILS(encode("ab"), "is not supported") << pattern;
  }
  split_by("^a");
  EXPECT_EQ(encode("b\nab"), (std::vector{1, 0, 1}));
  split_by(R"(\s|\p{L}+\[)");
  EXPECT_EQ(encode("a\u00A0b"), (std::vector{0, 1}));
  EXPECT_EQ(encode("a\u180Eb"), (std::vector{3}));
}

}  // namespace
}  // namespace tests
