// The whole library. Each header below also compiles alone.
#pragma once

#include "nadaraya/attention.hpp"
#include "nadaraya/core/threads.hpp"
#include "nadaraya/kernels/distance.hpp"
#include "nadaraya/kernels/dot.hpp"
#include "nadaraya/kernels/lambda.hpp"
#include "nadaraya/masks/block_mask.hpp"
#include "nadaraya/masks/lambda.hpp"
#include "nadaraya/masks/lengths.hpp"
#include "nadaraya/masks/position.hpp"
#include "nadaraya/modifiers/bias.hpp"
#include "nadaraya/modifiers/formulas.hpp"
#include "nadaraya/reference.hpp"
#include "nadaraya/smooth.hpp"
