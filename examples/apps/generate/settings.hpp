// The JSON files of a Hugging Face folder, and the settings in them.
#pragma once

#include <nlohmann/json.hpp>

#include "examples/support/file.hpp"

namespace generate {

using nlohmann::json;

/// Returns what `use` makes of a JSON file. What is wrong with it is reported under its name.
template <class Use>
auto with_json(const std::filesystem::path& path, const Use& use) {
  try {
    const json contents = json::parse(support::read_file(path));
    if (!contents.is_object()) throw std::invalid_argument("it is no JSON object");
    return use(contents);
  } catch (const json::exception& error) {
    support::fail(path, error.what());
  } catch (const std::logic_error& error) {
    support::fail(path, error.what());
  }
}

/// Null counts as missing.
inline bool is_set(const json& object, const std::string& key) {
  return object.contains(key) && !object[key].is_null();
}

template <class T>
T setting(const json& object, const std::string& key, const T& fallback) {
  try {
    return is_set(object, key) ? object[key].get<T>() : fallback;
  } catch (const json::type_error&) {
    throw std::invalid_argument(key + " cannot be " + object[key].dump());
  }
}

/// Throws if the setting has another value.
inline void expect(const json& object, const std::string& key, const json& supported) {
  if (is_set(object, key) && object[key] != supported)
    throw std::invalid_argument(key + " is " + object[key].dump() + ", but only " +
                                supported.dump() + " is supported");
}

/// Without a fallback, the size has to be there.
inline std::ptrdiff_t size_in(const json& object, const std::string& key,
                              std::ptrdiff_t fallback = 0) {
  const json size = setting<json>(object, key, fallback);
  if (!size.is_number_integer() || size <= 0 || size > (1 << 28))
    throw std::invalid_argument(key + " must be a positive size");
  return size;
}

/// Throws unless the number is a natural one that fits an `int`.
inline int token_id(const json& number) {
  if (!number.is_number_integer() || number.get<std::uint64_t>() > std::numeric_limits<int>::max())
    throw std::invalid_argument(number.dump() + " is no token id");
  return number;
}

}  // namespace generate
