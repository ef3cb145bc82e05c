// The definitions of what prebuilt.hpp declares.
#define NADARAYA_EXTERN
#include "tests/support/prebuilt.hpp"
