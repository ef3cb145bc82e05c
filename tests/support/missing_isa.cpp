// Skips the run for an instruction set that the processor lacks. It would only repeat a lower one.
#include <nadaraya/detail/simd/integers.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

class SkipMissingIsa : public testing::Environment {
  void SetUp() override {
    const char* const cap = std::getenv("NADARAYA_MAX_ISA");
    if (cap == nullptr) return;
    const bool has_dots = nw::detail::active_processor().has_dots;
    if (nw::detail::isa_cap(cap) <= nw::detail::supported_isa() &&
        (has_dots || std::string_view(cap) != "avx_vnni"))
      return;
    std::cout << "This processor lacks " << cap << std::endl;
    std::_Exit(77);  // CTest's SKIP_RETURN_CODE
  }
};

[[maybe_unused]] const auto* const skipping = testing::AddGlobalTestEnvironment(new SkipMissingIsa);

}  // namespace
}  // namespace tests
