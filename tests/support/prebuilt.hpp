// The parts of the library that no kernel or option changes. The test build compiles them once, in
// prebuilt.cpp, and puts this header before each of its other files, which then only call them.
#pragma once

#include <nadaraya/nadaraya.hpp>

#ifndef NADARAYA_EXTERN
#define NADARAYA_EXTERN extern
#endif

// NOLINTBEGIN(bugprone-macro-parentheses)
#define NADARAYA_PREBUILT(...) NADARAYA_EXTERN template decltype(__VA_ARGS__) __VA_ARGS__

#define NADARAYA_PREBUILT_FORMAT(T, S)           \
  NADARAYA_PREBUILT(pack<T, Format<S>>);         \
  NADARAYA_PREBUILT(dot_in_place<T, Format<S>>); \
  NADARAYA_PREBUILT(multiply_in_place<T, Format<S>>)

#define NADARAYA_PREBUILT_ENGINE(T)              \
  NADARAYA_PREBUILT_FORMAT(T, T);                \
  NADARAYA_PREBUILT(multiply<T>);                \
  NADARAYA_PREBUILT(multiply_narrow<T>);         \
  NADARAYA_PREBUILT(add_all_dots<T>);            \
  NADARAYA_PREBUILT(exponentiate<T>);            \
  NADARAYA_PREBUILT(take_logs<T>);               \
  NADARAYA_PREBUILT(add_row_sums<T>);            \
  NADARAYA_PREBUILT(hide_outside<T>);            \
  NADARAYA_PREBUILT(measure_distances<T>);       \
  NADARAYA_PREBUILT(build_key_boxes<T>);         \
  NADARAYA_PREBUILT(for_each_tile_in_reach<T>);  \
  NADARAYA_PREBUILT(run_tiles<T>);               \
  NADARAYA_PREBUILT(run_in_spatial_order<T>);    \
  NADARAYA_PREBUILT(run_on_selected_keys<T>);    \
  NADARAYA_PREBUILT(run_on_selected_blocks<T>);  \
  NADARAYA_PREBUILT(run_on_scattered_keys<T>);   \
  NADARAYA_PREBUILT(run_in_linear_time<T>);      \
  NADARAYA_PREBUILT(write_scores<T>);            \
  NADARAYA_PREBUILT(write_key_totals<T>);        \
  NADARAYA_PREBUILT(divide_by_column_totals<T>); \
  NADARAYA_PREBUILT(backward_dot<T>);            \
  NADARAYA_PREBUILT(backward_distance<T>);       \
  NADARAYA_PREBUILT(run_backward_tasks<T>);      \
  NADARAYA_PREBUILT(add_sorted_gradients<T>);    \
  NADARAYA_PREBUILT(run_linear_gradients<T>);    \
  NADARAYA_PREBUILT(run_chunks<T>);              \
  NADARAYA_PREBUILT(run_steps<T>);               \
  NADARAYA_PREBUILT(sum_plainly<T>);             \
  NADARAYA_EXTERN template void GradientCall<T>::run_bound()
// NOLINTEND(bugprone-macro-parentheses)

namespace nadaraya::detail {

NADARAYA_PREBUILT_ENGINE(float);
NADARAYA_PREBUILT_ENGINE(double);
NADARAYA_PREBUILT_FORMAT(float, Eigen::half);
NADARAYA_PREBUILT_FORMAT(float, Eigen::bfloat16);
NADARAYA_PREBUILT_FORMAT(float, std::int8_t);

}  // namespace nadaraya::detail
