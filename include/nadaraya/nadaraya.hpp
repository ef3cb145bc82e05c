// The whole library. Each header below also compiles alone.
#pragma once

// In templates, GCC warns of names that shadow even those globals that the user declares later.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
#endif

#include "nadaraya/attention.hpp"
#include "nadaraya/backward.hpp"
#include "nadaraya/core/threads.hpp"
#include "nadaraya/explain.hpp"
#include "nadaraya/formats/fp8.hpp"
#include "nadaraya/formats/ggml.hpp"
#include "nadaraya/hopfield.hpp"
#include "nadaraya/isa.hpp"
#include "nadaraya/kernels/alignment.hpp"
#include "nadaraya/kernels/combined.hpp"
#include "nadaraya/kernels/compact.hpp"
#include "nadaraya/kernels/distance.hpp"
#include "nadaraya/kernels/dot.hpp"
#include "nadaraya/kernels/lambda.hpp"
#include "nadaraya/kernels/mapped.hpp"
#include "nadaraya/linear/approximations.hpp"
#include "nadaraya/linear/features.hpp"
#include "nadaraya/linear/memory.hpp"
#include "nadaraya/linear/memory_gradients.hpp"
#include "nadaraya/linear/neural_memory.hpp"
#include "nadaraya/masks/block_mask.hpp"
#include "nadaraya/masks/lambda.hpp"
#include "nadaraya/masks/lengths.hpp"
#include "nadaraya/masks/position.hpp"
#include "nadaraya/masks/selected.hpp"
#include "nadaraya/masks/tree.hpp"
#include "nadaraya/modifiers/bias.hpp"
#include "nadaraya/modifiers/formulas.hpp"
#include "nadaraya/product_bits.hpp"
#include "nadaraya/reference.hpp"
#include "nadaraya/smooth.hpp"
#include "nadaraya/stats/bandwidth.hpp"
#include "nadaraya/stats/bandwidth_rules.hpp"
#include "nadaraya/stats/density.hpp"
#include "nadaraya/stats/fit_gaussian_process.hpp"
#include "nadaraya/stats/gaussian_process.hpp"
#include "nadaraya/stats/process_gradients.hpp"
#include "nadaraya/stats/regression.hpp"
#include "nadaraya/tolerance.hpp"
#include "nadaraya/top_keys.hpp"
#include "nadaraya/transformer/cache_arrays.hpp"
#include "nadaraya/transformer/cache_attention.hpp"
#include "nadaraya/transformer/latent_attention.hpp"
#include "nadaraya/transformer/multi_head_attention.hpp"
#include "nadaraya/transformer/multi_head_gradients.hpp"
#include "nadaraya/transformer/paged_keys.hpp"
#include "nadaraya/transformer/rope.hpp"
#include "nadaraya/views.hpp"

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif
