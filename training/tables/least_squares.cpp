#include <algorithm>
#include <cmath>
#include <numeric>

#include <millrace/devices/random.hpp>
#include <millrace/training/detail/app_data.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/tables.hpp>

namespace millrace {
namespace {

struct TrainingRows {
  DatasetPtr records;
  DecodeRow decode;
  /// Whether their features are uncorrelated, of mean 0 and of variance 1.
  bool are_white = false;

  std::int64_t size() const { return records->size(); }
};

/// A row's features, and a 1 for the bias.
std::vector<float> inputs_of_row(const TrainingRows& rows, std::int64_t row) {
  std::vector<float> inputs = rows.decode(rows.records->get(row)).features;
  inputs.push_back(1);
  return inputs;
}

double dot_product(const auto& left, const auto& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

/// Of E[x x^T], by power iteration. SGD is stable while the rate times this is below 1.
double largest_eigenvalue(const TrainingRows& rows) {
  Random random(0);
  std::vector<double> vector(inputs_of_row(rows, 0).size());
  for (double& value : vector) value = random.normal();
  for (int pass = 0; pass < 15; ++pass) {
    const double divisor =
        std::sqrt(dot_product(vector, vector)) * static_cast<double>(rows.size());
    std::vector<double> next(vector.size());
    for (std::int64_t row = 0; row < rows.size(); ++row) {
      const std::vector<float> inputs = inputs_of_row(rows, row);
      const double factor = dot_product(vector, inputs) / divisor;
      for (std::size_t i = 0; i < next.size(); ++i) next[i] += factor * inputs[i];
    }
    vector = std::move(next);
  }
  return std::sqrt(dot_product(vector, vector));
}

double fitting_rate(const TrainOptions& options, const TrainingRows& rows, std::int64_t batch) {
  const bool is_whole = batch >= rows.size();
  // These take steps of about the rate, and the weights that they must reach are below 1.
  if (options.optimizer != "sgd") return is_whole ? 0.01 : 0.002;
  const double eigenvalue = rows.are_white ? 1 : largest_eigenvalue(rows);
  if (is_whole) return 0.25 / eigenvalue;

  double largest = 0;  // of the rows' squared lengths
  double mean = 0;
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    const std::vector<float> inputs = inputs_of_row(rows, row);
    const double square = dot_product(inputs, inputs);
    largest = std::max(largest, square);
    mean += square / static_cast<double>(rows.size());
  }
  // A batch must be stable with the most unusual row in it. Its noise adds rate * mean / size to
  // the loss, as a share, so a short last batch counts for much.
  constexpr double added_loss = 0.005;
  const auto size = static_cast<double>(batch);
  const auto last =
      static_cast<double>(options.batch_per_device ? 1 : ((rows.size() - 1) % batch) + 1);
  const double steps = std::ceil(static_cast<double>(rows.size()) / size);
  const double noise = mean * (((steps - 1) / size) + (1 / last)) / steps;
  return (1 - options.momentum) *
         std::min(0.25 / (eigenvalue + (largest / size)), added_loss / noise);
}

std::int64_t epochs_to_converge(const TrainOptions& options, std::int64_t rows,
                                std::int64_t batch) {
  constexpr double enough_rate = 5;  // summed over all steps, it leaves exp(-20) of the excess loss
  const std::int64_t steps = ((rows - 1) / batch) + 1;
  const double rate_an_epoch =
      options.lr.value_or(0.2) * static_cast<double>(steps) / (1 - options.momentum);
  return std::max<std::int64_t>(
      {10, 1000 / steps, std::llround(std::min(enough_rate / rate_an_epoch, 1e4))});
}

}  // namespace

void fit_least_squares(TrainOptions& options, const Data& data) {
  if (options.data.empty() || options.reading == ReadingRules::version_1) return;
  const std::int64_t held = detail::validation_count(data.train->size(), options.val_split);
  const std::optional<TableEncoding> encoding = table_encoding(data.model);
  const TrainingRows rows{
      .records = held == 0 ? data.train : hold_out(data.train, held, options.seed).kept,
      .decode = row_decoder(data.model),
      .are_white = options.init.empty() && !detail::has_extensions(options) && encoding &&
                   !encoding->whitening.empty()};

  const bool fits_batch = !options.batch_per_device && !options.given.contains("batch-size");
  const bool fits_rate = !options.given.contains("lr");
  if (fits_batch) options.batch_size = rows.size();
  if (fits_batch || fits_rate) options.scale_lr = false;
  const std::int64_t batch = options.batch_per_device.value_or(options.batch_size.value_or(64));

  const bool is_plain = batch >= rows.size() && fits_rate && options.optimizer == "sgd" &&
                        options.momentum == 0 && options.clip_norm == 0 &&
                        options.weight_decay.value_or(0) == 0 && options.schedule == "constant" &&
                        !detail::has_extensions(options);
  const bool fits_epochs = !options.given.contains("epochs");
  if (is_plain && rows.are_white) {
    // This step is Newton's, and lands on least squares. The others remove what rounding has left.
    options.lr = 0.5;
    if (fits_epochs) options.epochs = 10;
  } else if (is_plain && fits_epochs && !options.given.contains("momentum")) {
    // The heavy ball settles in these steps up to a condition number of some 30,000.
    options.lr = 1 / largest_eigenvalue(rows);
    options.momentum = 0.98;
    options.epochs = 1000;
  } else {
    if (fits_rate) options.lr = fitting_rate(options, rows, batch);
    if (fits_epochs) options.epochs = epochs_to_converge(options, rows.size(), batch);
  }
}

}  // namespace millrace
