#include "examples/apps/generate/tokenizer.hpp"

#include "examples/apps/generate/settings.hpp"
#include "examples/apps/generate/unicode.hpp"
#include "examples/support/utf8.hpp"

namespace generate {
namespace {

constexpr const char* gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr const char* space_mark = "\u2581";

/// A byte-level vocabulary spells printable bytes as themselves, and the others from U+0100 on.
const Words& byte_spellings() {
  static const Words spellings = [] {
    Words all;
    for (int byte = 0, others = 0; byte < 256; ++byte) {
      const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      all.push_back(support::utf8_of(printable ? byte : 256 + others++));
    }
    return all;
  }();
  return spellings;
}

std::string byte_piece(char character) {
  const auto byte = static_cast<unsigned char>(character);
  constexpr std::string_view digits = "0123456789ABCDEF";
  return {'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'};
}

/// Cuts a text at its added tokens: the leftmost first, and of those the longest. `between` gets
/// the rest, and whether it starts the text.
template <class Between>
void cut_at(const std::map<std::string, int>& added, const std::string& text,
            std::vector<int>& tokens, const Between& between) {
  for (std::size_t done = 0; done < text.size();) {
    std::size_t at = text.size();
    auto next = added.end();
    // A token sorts before those that start with it, so of two at one place the later is longer.
    for (auto token = added.begin(); token != added.end(); ++token) {
      const std::size_t found = text.find(token->first, done);
      if (found > at) continue;
      at = found;
      next = token;
    }
    if (at > done) between(text.substr(done, at - done), done == 0);
    if (next == added.end()) break;
    tokens.push_back(next->second);
    done = at + next->first.size();
  }
}

}  // namespace

Tokenizer::Tokenizer(const json& description) {
  load_model(description.at("model"));
  const auto for_parts = [&](const char* name, const char* sequence_key, auto add) {
    const json whole = description.value(name, json());
    if (whole.is_null()) return;
    for (const json& part : whole.value(sequence_key, json::array({whole}))) (this->*add)(part);
  };
  for_parts("normalizer", "normalizers", &Tokenizer::add_normalizer);
  for_parts("pre_tokenizer", "pretokenizers", &Tokenizer::add_stages);
  for_parts("post_processor", "processors", &Tokenizer::add_template);
  for (const json& token : description.value("added_tokens", json::array())) {
    for (const char* flag : {"lstrip", "rstrip", "single_word"}) expect(token, flag, false);
    const int id = token_id(token.at("id"));
    const std::string& content = added_[id] = token.at("content");
    if (setting(token, "asks_for_infilling", false)) infilling_mark_ = content;
    const bool is_normalized = setting(token, "normalized", false);
    const std::string sought = is_normalized ? normalized(content) : content;
    if (sought.empty()) continue;
    if ((is_normalized ? normalized_added_ : raw_added_).try_emplace(sought, id).first->second !=
        id)
      throw std::invalid_argument("two added tokens read " + sought);
  }
}

void Tokenizer::load_model(const json& model) {
  expect(model, "type", "BPE");
  expect(model, "dropout", 0);
  expect(model, "continuing_subword_prefix", "");
  expect(model, "end_of_word_suffix", "");
  for (const auto& [piece, id] : model.at("vocab").get_ref<const json::object_t&>())
    ids_[piece] = token_id(id);
  for (const auto& [piece, id] : ids_) pieces_[id] = piece;
  for (std::size_t rank = 0; const json& merge : model.at("merges")) {
    const std::string both = merge.is_string() ? merge : "";
    if (both.starts_with("#version")) continue;
    if (merge.is_string() ? std::count(both.begin(), both.end(), ' ') != 1 : merge.size() != 2)
      throw std::invalid_argument("the merge " + merge.dump() + " is no pair");
    const std::string left =
        merge.is_string() ? both.substr(0, both.find(' ')) : merge.at(0).get<std::string>();
    const std::string right =
        merge.is_string() ? both.substr(left.size() + 1) : merge.at(1).get<std::string>();
    // A merge that is listed twice has its later rank.
    merges_[{id_of(left), id_of(right)}] = {rank++, id_of(left + right)};
  }
  keeps_known_words_ = setting(model, "ignore_merges", false);
  falls_back_to_bytes_ = setting(model, "byte_fallback", false);
  fuses_unknowns_ = setting(model, "fuse_unk", false);
  if (is_set(model, "unk_token")) unknown_ = setting<std::string>(model, "unk_token", "");
}

void Tokenizer::add_normalizer(const json& part) {
  const std::string type = part.at("type");
  if (type == "NFC") {
    normalizers_.emplace_back(composed);
  } else if (type == "Prepend") {
    normalizers_.emplace_back(
        [prefix = part.at("prepend").get<std::string>()](const std::string& text) {
          return text.empty() ? text : prefix + text;
        });
  } else if (type == "Replace" && !part.at("pattern").value("String", "").empty()) {
    normalizers_.emplace_back([from = part.at("pattern").at("String").get<std::string>(),
                               to = part.at("content").get<std::string>()](
                                  const std::string& text) { return replaced(text, from, to); });
  } else {
    throw std::invalid_argument("this kind of " + type + " normalizer is not supported");
  }
}

void Tokenizer::add_stages(const json& part) {
  const std::string type = part.at("type");
  if (type == "Metaspace" && !part.value("split", true)) {
    expect(part, "replacement", space_mark);
    const std::string scheme = part.value("prepend_scheme", "always");
    if (scheme != "never") expect(part, "add_prefix_space", true);
    if (scheme != "never" && scheme != "first") expect(part, "prepend_scheme", "always");
    stages_.emplace_back([scheme](const std::string& word, bool is_first) {
      const std::string marked = replaced(word, " ", space_mark);
      const bool prepends = (scheme == "always" || (scheme == "first" && is_first)) &&
                            !marked.starts_with(space_mark);
      return Words{prepends ? space_mark + marked : marked};
    });
  } else if (type == "Split" && part.at("behavior") == "Isolated" && !part.value("invert", false) &&
             part.at("pattern").contains("Regex")) {
    stages_.emplace_back(Splitter(part.at("pattern").at("Regex")));
  } else if (type == "Digits") {
    stages_.emplace_back(
        Splitter(part.at("individual_digits").get<bool>() ? R"(\p{N})" : R"(\p{N}+)"));
  } else if (type == "ByteLevel") {
    is_byte_level_ = true;
    if (part.value("add_prefix_space", false))
      stages_.emplace_back([](const std::string& word, bool) {
        return Words{word.starts_with(' ') ? word : ' ' + word};
      });
    if (part.value("use_regex", true)) stages_.emplace_back(Splitter(gpt2_pattern));
    stages_.emplace_back([](const std::string& word, bool) {
      std::string spelled;
      for (const char byte : word) spelled += byte_spellings()[static_cast<unsigned char>(byte)];
      return Words{spelled};
    });
  } else {
    throw std::invalid_argument("this kind of " + type + " step is not supported");
  }
}

void Tokenizer::add_template(const json& processor) {
  if (processor.at("type") == "ByteLevel") return;
  expect(processor, "type", "TemplateProcessing");
  if (std::exchange(has_template_, true))
    throw std::invalid_argument("a second TemplateProcessing step is not supported");
  std::vector<int>* side = &before_;
  for (const json& item : processor.at("single")) {
    if (item.contains("Sequence")) {
      if (std::exchange(side, &after_) == &after_)
        throw std::invalid_argument("a template that repeats the text is not supported");
    } else {
      for (const json& id : processor.at("special_tokens")
                                .at(item.at("SpecialToken").at("id").get<std::string>())
                                .at("ids"))
        side->push_back(token_id(id));
    }
  }
}

int Tokenizer::id_of(const std::string& piece) const {
  const auto found = ids_.find(piece);
  if (found == ids_.end()) throw std::invalid_argument("the vocabulary lacks the piece " + piece);
  return found->second;
}

std::vector<int> Tokenizer::encode(const std::string& text) const {
  if (!support::is_utf8(text)) throw std::runtime_error("the text is not UTF-8");
  if (infilling_mark_ && text.find(*infilling_mark_) != std::string::npos)
    throw std::runtime_error("infilling, which " + *infilling_mark_ +
                             " asks for, is not supported");
  std::vector<int> tokens = before_;
  cut_at(raw_added_, text, tokens, [&](const std::string& raw, bool starts_text) {
    cut_at(normalized_added_, normalized(raw), tokens,
           [&](const std::string& plain, bool starts_raw) {
             encode_plain(plain, starts_text && starts_raw, tokens);
           });
  });
  tokens.insert(tokens.end(), after_.begin(), after_.end());
  return tokens;
}

std::string Tokenizer::normalized(std::string text) const {
  for (const auto& normalizer : normalizers_) text = normalizer(text);
  return text;
}

void Tokenizer::encode_plain(const std::string& text, bool is_first,
                             std::vector<int>& tokens) const {
  Words words{text};
  for (const Stage& stage : stages_) {
    Words cut;
    for (const std::string& word : words) {
      for (std::string& part : stage(word, is_first && cut.empty())) cut.push_back(std::move(part));
    }
    words = std::move(cut);
  }
  for (const std::string& word : words) encode_word(word, tokens);
}

std::vector<int> Tokenizer::letters_of(const std::string& word) const {
  std::vector<int> letters;
  // As in the tokenizers library, the token of an unknown character is added only at the next
  // known one. So tokens of bytes that follow it come first.
  bool is_waiting = false;
  const auto end_wait = [&] {
    if (std::exchange(is_waiting, false)) letters.push_back(id_of(*unknown_));
  };
  for (const std::string_view view : support::characters(word)) {
    if (const auto known = ids_.find(std::string(view)); known != ids_.end()) {
      end_wait();
      letters.push_back(known->second);
    } else if (falls_back_to_bytes_ && std::all_of(view.begin(), view.end(), [&](char byte) {
                 return ids_.contains(byte_piece(byte));
               })) {
      for (const char byte : view) letters.push_back(id_of(byte_piece(byte)));
    } else if (unknown_) {
      if (!fuses_unknowns_) end_wait();
      is_waiting = true;
    }
  }
  end_wait();
  return letters;
}

void Tokenizer::encode_word(const std::string& word, std::vector<int>& tokens) const {
  if (keeps_known_words_ && ids_.contains(word)) return tokens.push_back(id_of(word));
  std::vector<int> parts = letters_of(word);
  // The merge of the lowest rank comes first, and of equal ones the leftmost.
  while (parts.size() > 1) {
    auto where = parts.end();
    const Merge* best = nullptr;
    for (auto left = parts.begin(); left + 1 != parts.end(); ++left) {
      const auto found = merges_.find({left[0], left[1]});
      if (found == merges_.end() || (best != nullptr && found->second.rank >= best->rank)) continue;
      best = &found->second;
      where = left;
    }
    if (best == nullptr) break;
    *where = best->token;
    parts.erase(where + 1);
  }
  tokens.insert(tokens.end(), parts.begin(), parts.end());
}

std::string Tokenizer::decode(int token) const {
  if (added_.contains(token)) return added_.at(token);
  // A model may have more rows than its tokenizer has tokens.
  const std::string piece = pieces_.contains(token) ? pieces_.at(token) : "";
  if (!is_byte_level_) {
    for (int byte = 0; byte < 256; ++byte) {
      if (piece == byte_piece(static_cast<char>(byte))) return {static_cast<char>(byte)};
    }
    return replaced(piece, space_mark, " ");
  }
  std::string bytes;
  for (const std::string_view character : support::characters(piece)) {
    const auto byte = std::find(byte_spellings().begin(), byte_spellings().end(), character) -
                      byte_spellings().begin();
    bytes += byte < 256 ? std::string{static_cast<char>(byte)} : character;
  }
  return bytes;
}

}  // namespace generate
