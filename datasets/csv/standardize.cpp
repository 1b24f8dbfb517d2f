#include <algorithm>
#include <cmath>
#include <numeric>

#include <millrace/datasets/csv/standardize.hpp>

namespace millrace::detail {
namespace {

using Vector = std::vector<double>;
using Matrix = std::vector<Vector>;

/// A share of variance below this is rounding.
constexpr double least_variance = 1e-12;

void add_multiple(std::span<double> sum, double factor, const Vector& term) {
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += factor * term[i];
}

std::size_t count_numbers(std::span<const UsedColumn> features) {
  std::size_t count = 0;
  for (const UsedColumn& column : features) count += column.encoding.centers.size();
  return count;
}

/// A row's standardized numbers are `offsets` plus its terms, of which a category has one.
class SparseRows {
 public:
  struct Term {
    std::size_t place = 0;
    double value = 0;
  };

  explicit SparseRows(std::span<const UsedColumn> features) : features_(features) {
    for (const UsedColumn& column : features) {
      const ColumnEncoding& encoding = column.encoding;
      for (std::size_t i = 0; i < encoding.centers.size(); ++i) {
        const bool is_category = encoding.kind == ColumnKind::category;
        offsets_.push_back(is_category ? -encoding.centers[i] / encoding.scales[i] : 0);
      }
    }
  }

  const Vector& offsets() const { return offsets_; }

  /// In the order of their places. They last until the next call.
  const std::vector<Term>& terms(std::size_t row) {
    terms_.clear();
    std::size_t first = 0;
    for (const auto& [source, encoding, values] : features_) {
      const double value = values[row];
      const std::size_t end = first + encoding.centers.size();
      if (std::isnan(value)) {
        for (std::size_t i = first; i < end; ++i) terms_.push_back({i, -offsets_[i]});
      } else if (encoding.kind == ColumnKind::category) {
        const auto category = static_cast<std::size_t>(value);
        terms_.push_back({first + category, 1 / encoding.scales[category]});
      } else {
        terms_.push_back({first, (value - encoding.centers[0]) / encoding.scales[0]});
      }
      first = end;
    }
    return terms_;
  }

 private:
  std::span<const UsedColumn> features_;
  Vector offsets_;
  std::vector<Term> terms_;
};

struct Covariance {
  Matrix matrix;
  /// The squared length of the rows' mean, which is what rounding the centers has left.
  double off_center = 0;
};

Covariance covariance_of(std::span<const UsedColumn> features, RowList rows) {
  // Sums of blocks keep the rounding of a long table below `least_variance`.
  constexpr std::size_t block_rows = 1024;
  SparseRows sparse(features);
  const Vector& offsets = sparse.offsets();
  const std::size_t size = offsets.size();
  Matrix sums(size, Vector(size));
  Vector means(size);
  for (std::size_t first = 0; first < rows.size(); first += block_rows) {
    Matrix block(size, Vector(size));
    Vector totals(size);
    for (const std::size_t row : rows.subspan(first, std::min(block_rows, rows.size() - first))) {
      const auto& terms = sparse.terms(row);
      for (std::size_t i = 0; i < terms.size(); ++i) {
        Vector& line = block[terms[i].place];
        const double value = terms[i].value;
        totals[terms[i].place] += value;
        for (std::size_t j = 0; j <= i; ++j) line[terms[j].place] += value * terms[j].value;
      }
    }
    for (std::size_t i = 0; i < size; ++i) add_multiple(sums[i], 1, block[i]);
    add_multiple(means, 1 / static_cast<double>(rows.size()), totals);
  }
  double off_center = 0;
  for (std::size_t i = 0; i < size; ++i) {
    off_center += (means[i] + offsets[i]) * (means[i] + offsets[i]);
    for (std::size_t j = 0; j <= i; ++j) {
      sums[i][j] = sums[j][i] =
          (sums[i][j] / static_cast<double>(rows.size())) - (means[i] * means[j]);
    }
  }
  return {std::move(sums), off_center};
}

/// Cholesky's factor with pivoting: as many vectors as `rest` has rank, whose outer products add
/// up to it.
Matrix cholesky_vectors(Matrix rest, double least_pivot) {
  Matrix vectors;
  while (vectors.size() < rest.size()) {
    std::size_t pivot = 0;
    for (std::size_t i = 0; i < rest.size(); ++i) {
      if (rest[i][i] > rest[pivot][pivot]) pivot = i;
    }
    if (rest[pivot][pivot] <= least_pivot) break;
    Vector vector(rest.size());
    add_multiple(vector, 1 / std::sqrt(rest[pivot][pivot]), rest[pivot]);
    for (std::size_t i = 0; i < rest.size(); ++i) add_multiple(rest[i], -vector[i], vector);
    for (std::size_t i = 0; i < rest.size(); ++i) rest[i][pivot] = rest[pivot][i] = 0;
    vectors.push_back(std::move(vector));
  }
  return vectors;
}

/// The pseudo-inverse of the matrix whose columns are `vectors`, by Gram-Schmidt.
Matrix pseudo_inverse(Matrix vectors) {
  const std::size_t count = vectors.size();
  Matrix upper(count, Vector(count));
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t j = i; j < count; ++j) {
      upper[i][j] =
          std::inner_product(vectors[i].begin(), vectors[i].end(), vectors[j].begin(), 0.0);
      if (j > i) {
        add_multiple(vectors[j], -upper[i][j], vectors[i]);
      } else {
        upper[i][i] = std::sqrt(upper[i][i]);
        for (double& value : vectors[i]) value /= upper[i][i];
      }
    }
  }
  for (std::size_t i = count; i-- > 0;) {
    for (std::size_t j = i + 1; j < count; ++j) add_multiple(vectors[i], -upper[i][j], vectors[j]);
    for (double& value : vectors[i]) value /= upper[i][i];
  }
  return vectors;
}

}  // namespace

void fit_moments(UsedColumn& column, RowList rows) {
  ColumnEncoding& encoding = column.encoding;
  const auto size = static_cast<double>(rows.size());
  if (encoding.kind == ColumnKind::category) {
    encoding.centers.assign(encoding.categories.size(), 0);
    for (const std::size_t row : rows)
      ++encoding.centers.at(static_cast<std::size_t>(column.values[row]));
    for (double& share : encoding.centers) {
      share /= size;
      encoding.scales.push_back(std::sqrt(share * (1 - share)));
    }
    return;
  }
  // Summing differences from the first value keeps a large offset from rounding the mean.
  std::optional<double> first;
  double sum = 0;
  double count = 0;
  for (const std::size_t row : rows) {
    if (std::isnan(column.values[row])) continue;
    if (!first) first = column.values[row];
    sum += column.values[row] - *first;
    ++count;
  }
  const double mean = first ? *first + (sum / count) : 0;
  double squares = 0;
  for (const std::size_t row : rows) {
    const double difference = column.values[row] - mean;
    if (!std::isnan(difference)) squares += difference * difference;
  }
  encoding.centers = {mean};
  encoding.scales = {std::sqrt(squares / size)};
}

Matrix fit_whitening(std::span<const UsedColumn> features, RowList rows) {
  // More would not fit the header of an exported model, or take long to factor.
  constexpr std::size_t max_entries = 750 * 750;
  constexpr std::size_t max_numbers = 2500;
  const std::size_t numbers = count_numbers(features);
  if (numbers > max_numbers || numbers * std::min(numbers, rows.size()) > max_entries) return {};
  auto [matrix, off_center] = covariance_of(features, rows);
  // An input that varies less than it is off its center would compete with the bias.
  return pseudo_inverse(
      cholesky_vectors(std::move(matrix), std::max(least_variance, 100 * off_center)));
}

std::vector<float> sample_values(std::span<const UsedColumn> features, const UsedColumn* target,
                                 const Matrix& whitening) {
  SparseRows sparse(features);
  Vector start = sparse.offsets();
  Matrix effects(whitening.empty() ? 0 : start.size());  // of each number on the inputs
  if (!whitening.empty()) {
    start.assign(whitening.size(), 0);
    for (std::size_t i = 0; i < effects.size(); ++i) {
      for (const Vector& input : whitening) effects[i].push_back(input[i]);
      add_multiple(start, sparse.offsets()[i], effects[i]);
    }
  }
  const std::size_t rows = features[0].values.size();
  std::vector<float> values;
  values.reserve(rows * (start.size() + 1));
  Vector inputs;
  for (std::size_t row = 0; row < rows; ++row) {
    inputs = start;
    for (const auto& [place, value] : sparse.terms(row)) {
      if (effects.empty()) {
        inputs[place] += value;
      } else {
        add_multiple(inputs, value, effects[place]);
      }
    }
    for (const double input : inputs) values.push_back(static_cast<float>(input));
    values.push_back(target == nullptr
                         ? 0
                         : static_cast<float>(target->values[row] - target->encoding.centers[0]));
  }
  return values;
}

}  // namespace millrace::detail
