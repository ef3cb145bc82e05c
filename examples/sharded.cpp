// Attention over keys that are spread over MPI ranks. Each rank finds the `Partial` of its own
// keys, and `merge` is the reduction. Run it as: mpirun -n 4 nadaraya_sharded [--keys N]
#include <mpi.h>
#include <nadaraya/nadaraya.hpp>

#include "examples/support/program.hpp"

namespace {

namespace nw = nadaraya;
using nw::Index;
using Rows = nw::Matrix<double>;

constexpr Index heads = 4;
constexpr Index width = 16;
/// A query's results travel as one element: its output, and then its log weights.
constexpr int record = heads * width + heads;

Rows packed(const nw::Partial<double>& part) {
  return (Rows(part.out.rows(), record) << part.out, part.log_weight).finished();
}

nw::Partial<double> unpacked(const void* records, Index count) {
  const auto all = Rows::Map(static_cast<const double*>(records), count, record);
  return {all.leftCols(heads * width), all.rightCols(heads)};
}

void merge_records(void* earlier, void* later, int* count, MPI_Datatype* /*type*/) {
  Rows::Map(static_cast<double*>(later), *count, record) =
      packed(nw::merge(unpacked(earlier, *count), unpacked(later, *count)));
}

nw::Partial<double> merge_over_ranks(const nw::Partial<double>& own) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_contiguous(record, MPI_DOUBLE, &type);
  MPI_Type_commit(&type);
  MPI_Op operation = MPI_OP_NULL;
  MPI_Op_create(merge_records, /*commute=*/0, &operation);
  Rows records = packed(own);
  MPI_Allreduce(MPI_IN_PLACE, records.data(), static_cast<int>(records.rows()), type, operation,
                MPI_COMM_WORLD);
  MPI_Op_free(&operation);
  MPI_Type_free(&type);
  return unpacked(records.data(), records.rows());
}

/// Made-up tokens, of which any rank can make any range.
nw::Heads<const double> tokens(Index first, Index count, double rate) {
  return nw::heads(
      Rows::NullaryExpr(count, heads * width,
                        [=](Index i, Index c) {
                          return std::sin(rate * static_cast<double>((first + i + 1) * (c + 1)));
                        }),
      heads);
}

void run(const support::Arguments& arguments) {
  if (!arguments.empty() && (arguments.size() != 2 || arguments[0] != "--keys"))
    throw std::runtime_error("usage: nadaraya_sharded [--keys N]");
  const Index keys = arguments.empty() ? 4096 : support::to_count("--keys", arguments[1]);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const Index first = keys * rank / ranks;
  const Index count = keys * (rank + 1) / ranks - first;
  const auto q = tokens(0, keys, 0.7);

  for (const auto causal : {std::optional<nw::Causal>(), std::optional(nw::Causal{})}) {
    // A rank counts positions from its own first key, so the queries sit that much earlier.
    const auto all =
        merge_over_ranks(nw::partial(q, tokens(first, count, 1.1), tokens(first, count, 1.9),
                                     nw::ScaledDot{}, causal, nw::QueryOffset{-first}));
    if (rank > 0) continue;
    const double difference =
        (all.out - nw::attention(q, tokens(0, keys, 1.1), tokens(0, keys, 1.9), causal)).norm();
    std::cout << (causal ? "Causal" : "Full") << " attention over " << keys << " keys on " << ranks
              << " ranks differs from one process by " << difference << '\n';
    if (!(difference < 1e-11)) throw std::runtime_error("the results differ");
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const int status = support::run_program(argc, argv, run);
  if (status != 0) MPI_Abort(MPI_COMM_WORLD, status);
  MPI_Finalize();
}
