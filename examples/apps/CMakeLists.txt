nadaraya_example(smooth/smooth.cpp)

pkg_check_modules(pcre2 QUIET IMPORTED_TARGET libpcre2-8)
if(pcre2_FOUND)
  add_library(nadaraya_language_model STATIC generate/decoding.cpp generate/model.cpp
    generate/tokenizer.cpp generate/tokenizer_config.cpp)
  nadaraya_own_target(nadaraya_language_model nadaraya_example_support PkgConfig::pcre2)
  target_link_libraries(nadaraya_language_model PUBLIC nlohmann_json::nlohmann_json)
  nadaraya_example(generate/generate.cpp nadaraya_language_model)
  nadaraya_example(generate/perplexity.cpp nadaraya_language_model)
else()
  message(STATUS "Leaving out the generate example, which needs PCRE2")
endif()
