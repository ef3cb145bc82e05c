// Undoing a change that an exception cut short.
#pragma once

#include <utility>

#include "nadaraya/core/config.hpp"

namespace nadaraya::detail {

/// Runs a function at the end of its scope, unless the work in between was completed.
template <class Undo>
class Rollback {
 public:
  explicit Rollback(Undo undo) : undo_(std::move(undo)) {}
  Rollback(const Rollback&) = delete;
  Rollback& operator=(const Rollback&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): an undo cannot fail
  ~Rollback() {
    if (!committed_) undo_();
  }

  void commit() { committed_ = true; }

 private:
  Undo undo_;
  bool committed_ = false;
};

}  // namespace nadaraya::detail
