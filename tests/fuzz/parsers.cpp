// A libFuzzer target for the examples' parsers. NADARAYA_PARSER is safetensors, csv or tokenizer.
#include "examples/apps/generate/tokenizer.hpp"
#include "examples/apps/smooth/points.hpp"
#include "examples/apps/smooth/values.hpp"
#include "examples/apps/support/safetensors.hpp"

namespace {

void read_safetensors(const std::string& bytes) {
  const support::Safetensors file("input", bytes);
  for (const auto& [name, tensor] : file.tensors()) {
    if (tensor.matrix<double>().size() != tensor.size) std::abort();
  }
}

void read_csv(const std::string& bytes) {
  const csv::Points points = csv::read_points(bytes, {"x", "y"});
  for (const csv::Point& row : points.rows) {
    if (!std::isfinite(row.x) || !std::isfinite(row.y)) std::abort();
    if (points.first_day && !csv::to_time(csv::time_text(*points.first_day, row.x, 9), "") &&
        std::abs(static_cast<double>(*points.first_day) + row.x) < 3e5)
      std::abort();
  }
}

/// The first line is a text, and the rest is a tokenizer.json.
void read_tokenizer(const std::string& bytes) {
  const std::size_t end = bytes.find('\n');
  const generate::Tokenizer tokenizer(nlohmann::json::parse(bytes.substr(end + 1)));
  for (const int token : tokenizer.encode(bytes.substr(0, end))) (void)tokenizer.decode(token);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls it so
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const char* const chosen = std::getenv("NADARAYA_PARSER");
  const std::string_view parser = chosen != nullptr ? chosen : "";
  try {
    (parser == "csv"         ? read_csv
     : parser == "tokenizer" ? read_tokenizer
                             : read_safetensors)({data, size});
  } catch (const std::bad_alloc&) {
    std::abort();
  } catch (const std::exception&) {
    // A refusal is a right answer.
  }
  return 0;
}
