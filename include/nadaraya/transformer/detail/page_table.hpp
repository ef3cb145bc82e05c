// A cache's block table: which slots of which pages hold its keys, in order. Copies share their
// pages, and a page is copied before a table that shares it writes to it.
#pragma once

#include <span>
#include <vector>

#include "nadaraya/transformer/detail/page.hpp"

namespace nadaraya::detail {

/// `reserve` that at least doubles, so that asking for one more each time copies rarely.
template <class X>
void make_room(std::vector<X>& items, Index count) {
  const auto needed = static_cast<std::size_t>(count);
  if (needed > items.capacity()) items.reserve(std::max(needed, 2 * items.capacity()));
}

/// It is a template only so that a file with no cache does not compile it.
template <class Page = detail::Page>
class PageTable {
 public:
  explicit PageTable(const PageLayout& layout) : layout_(layout) {}
  PageTable(const PageTable& other) : layout_(other.layout_), runs_(other.runs_) {}
  PageTable(PageTable&&) noexcept = default;
  PageTable& operator=(const PageTable& other) { return *this = PageTable(other); }
  PageTable& operator=(PageTable&&) noexcept = default;
  ~PageTable() = default;

  [[nodiscard]] Index size() const {
    return runs_.empty() ? 0 : runs_.back().first_key + runs_.back().used.size();
  }

  [[nodiscard]] Index bytes() const {
    Index total = 0;
    for (const Run& run : runs_) total += run.page->bytes();
    for (const auto& page : spares_) total += page->bytes();
    return total;
  }

  /// The page of a key, and its slots in use from that key on.
  [[nodiscard]] std::pair<const Page*, Span> find(Index key) const {
    const auto run = run_of(key);
    return {run->page.get(), {run->used.begin + key - run->first_key, run->used.end}};
  }

  void reserve(Index keys) {
    const Index room = runs_.empty() ? 0 : layout_.tokens - runs_.back().used.end;
    // The next append would copy a last page that is shared.
    if (room > 0 && keys > size()) own(runs_.back());
    const Index pages = divide_up(std::max<Index>(0, keys - size() - room), layout_.tokens);
    make_room(runs_, std::ssize(runs_) + pages);
    make_room(spares_, std::ssize(runs_) + pages);
    while (std::ssize(spares_) < pages) spares_.push_back(std::make_shared<Page>(layout_));
  }

  /// Adds `count` keys, and calls `write(page, slot, tokens)` for the part of them in each page. If
  /// that throws, the earlier parts stay.
  template <class Write>
  void append(Index count, const Write& write) {
    for (Index done = 0; done < count;) {
      if (runs_.empty() || runs_.back().used.end == layout_.tokens)
        runs_.push_back({fresh_page(), {}, size()});
      Run& run = runs_.back();
      own(run);
      const Span tokens{done, std::min(count, done + layout_.tokens - run.used.end)};
      write(*run.page, run.used.end, tokens);
      run.used.end += tokens.size();
      done = tokens.end;
    }
  }

  /// The page and the slot of a key, to write to.
  std::pair<const Page*, Index> own_slot(Index key) {
    Run& run = runs_.begin()[run_of(key) - runs_.cbegin()];
    own(run);
    return {run.page.get(), run.used.begin + key - run.first_key};
  }

  void truncate(Index keys) noexcept {
    for (; !runs_.empty() && runs_.back().first_key >= keys; runs_.pop_back())
      release(runs_.back());
    if (size() > keys) runs_.back().used.end -= size() - keys;
  }

  /// After this, `erase` of the same keys cannot fail.
  void prepare_erase(std::span<const Index> keys) {
    for_each_run(keys, [&](Run& run, std::span<const Index> own_keys) {
      if (rows_before(run, own_keys) != 0 && rows_after(run, own_keys) != 0) own(run);
    });
  }

  /// Takes out keys, given in rising order, and ignores those past the last. Rows move only within
  /// their page, from whichever side has fewer. So a sliding window moves almost none.
  void erase(std::span<const Index> keys) noexcept {
    for_each_run(keys, close_gaps);
    auto kept = runs_.begin();
    Index count = 0;
    for (Run& run : runs_) {
      run.first_key = count;
      count += run.used.size();
      if (run.used.empty() || (kept != runs_.begin() && absorb(kept[-1], run))) {
        release(run);
      } else {
        std::swap(*kept++, run);
      }
    }
    runs_.erase(kept, runs_.end());
  }

 private:
  struct Run {
    std::shared_ptr<Page> page;
    Span used;
    Index first_key;
  };

  [[nodiscard]] auto run_of(Index key) const {
    // Until keys are evicted, all pages before it are full.
    const auto run = runs_.begin() + key / layout_.tokens;
    if (key < run->first_key + run->used.size()) return run;
    return std::partition_point(run, runs_.end(),
                                [&](const Run& r) { return r.first_key <= key; }) -
           1;
  }

  /// Whether this table alone has the page. A copy on another thread may just have released it.
  /// `use_count` does not order that thread's reads before our writes, but releasing a reference
  /// does.
  static bool is_unshared(const Run& run) noexcept {
    if (run.page.use_count() != 1) return false;
    std::shared_ptr(run.page).reset();
    return true;
  }

  std::shared_ptr<Page> fresh_page() {
    if (spares_.empty()) {
      spares_.reserve(2);
      return std::make_shared<Page>(layout_);
    }
    auto page = std::move(spares_.back());
    spares_.pop_back();
    return page;
  }

  /// Keeps a few freed pages as spares, so that a cache of steady size allocates none.
  void release(Run& run) noexcept {
    if (is_unshared(run) && spares_.size() < spares_.capacity())
      spares_.push_back(std::move(run.page));
  }

  /// Copies the page if it is shared.
  void own(Run& run) {
    if (is_unshared(run)) return;
    auto copy = fresh_page();
    copy->copy(run.used.begin, *run.page, run.used);
    run.page = std::move(copy);
  }

  /// Calls `visit(run, its keys)` for each run that has some of these rising keys.
  template <class Visit>
  void for_each_run(std::span<const Index> keys, const Visit& visit) {
    for (Run& run : runs_) {
      const auto count = static_cast<std::size_t>(
          std::lower_bound(keys.begin(), keys.end(), run.first_key + run.used.size()) -
          keys.begin());
      if (count > 0) visit(run, keys.first(count));
      keys = keys.subspan(count);
    }
  }

  /// The rows that would move if the gaps of these keys were closed from the front, or the back.
  static Index rows_before(const Run& run, std::span<const Index> keys) {
    return keys.back() - run.first_key + 1 - std::ssize(keys);
  }
  static Index rows_after(const Run& run, std::span<const Index> keys) {
    return run.first_key + run.used.size() - keys.front() - std::ssize(keys);
  }

  static void close_gaps(Run& run, std::span<const Index> keys) {
    const Index count = std::ssize(keys);
    // The slots that stay between gap i - 1 and gap i.
    const auto between = [&](Index i) {
      const auto slot = [&](Index gap) {
        return run.used.begin + keys[static_cast<std::size_t>(gap)] - run.first_key;
      };
      return Span{i > 0 ? slot(i - 1) + 1 : run.used.begin, i < count ? slot(i) : run.used.end};
    };
    const auto move = [&](Span used, Index by) {
      if (!used.empty()) run.page->copy(used.begin + by, *run.page, used);
    };
    if (rows_before(run, keys) < rows_after(run, keys)) {
      for (Index i = count - 1; i >= 0; --i) move(between(i), count - i);
      run.used.begin += count;
    } else {
      for (Index i = 1; i <= count; ++i) move(between(i), -i);
      run.used.end -= count;
    }
  }

  /// Joins neighbours that fill at most half a page, so that memory follows the keys that are left.
  bool absorb(Run& run, const Run& next) const {
    const Index count = run.used.size();
    if (2 * (count + next.used.size()) > layout_.tokens || !is_unshared(run)) return false;
    run.page->copy(0, *run.page, run.used);
    run.page->copy(count, *next.page, next.used);
    run.used = {0, count + next.used.size()};
    return true;
  }

  PageLayout layout_;
  std::vector<Run> runs_;
  std::vector<std::shared_ptr<Page>> spares_;
};

}  // namespace nadaraya::detail
