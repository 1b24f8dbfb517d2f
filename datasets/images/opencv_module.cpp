#include <cstddef>
#include <cstdint>
#include <limits>
#include <new>
#include <vector>

#include <opencv2/core/utils/logger.hpp>
#include <opencv2/imgcodecs.hpp>

#include <millrace/datasets/images/decoder_module.hpp>

namespace {

/// OpenCV's order is blue, green, red.
template <class Sample>
void copy_samples(const cv::Mat& from, std::vector<Sample>& samples) {
  const int channels = from.channels();
  samples.resize(from.total() * channels);
  Sample* out = samples.data();
  for (int y = 0; y < from.rows; ++y) {
    const auto* pixel = from.ptr<Sample>(y);
    for (int x = 0; x < from.cols; ++x, pixel += channels) {
      for (int channel = 0; channel < channels; ++channel) {
        *out++ = pixel[channels >= 3 && channel < 3 ? 2 - channel : channel];
      }
    }
  }
}

}  // namespace

const char* millrace_opencv_decode(std::string_view bytes, bool keep_alpha,
                                   millrace::detail::StoredImage& stored) {
  // OpenCV would print each failure, without the file's name.
  [[maybe_unused]] static const auto level =
      cv::utils::logging::setLogLevel(cv::utils::logging::LOG_LEVEL_SILENT);
  if (bytes.size() > static_cast<std::size_t>(std::numeric_limits<int>::max())) {
    return "it is over 2 GiB";
  }
  cv::Mat decoded;
  try {
    const cv::_InputArray input(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                static_cast<int>(bytes.size()));
    decoded = cv::imdecode(input, keep_alpha ? cv::IMREAD_UNCHANGED
                                             : cv::IMREAD_COLOR | cv::IMREAD_IGNORE_ORIENTATION);
  } catch (const cv::Exception& error) {
    if (error.code == cv::Error::StsNoMem) throw std::bad_alloc();
    decoded.release();
  }
  if (decoded.empty() || decoded.channels() > 4) {
    return "it ends early, is damaged, or is of a kind that OpenCV lacks";
  }
  stored.image = {.height = decoded.rows, .width = decoded.cols, .channels = decoded.channels()};
  if (decoded.depth() == CV_8U) {
    copy_samples(decoded, stored.image.pixels);
  } else if (decoded.depth() == CV_16U) {
    copy_samples(decoded, stored.deep);
    stored.white = std::numeric_limits<std::uint16_t>::max();
  } else {
    return "its samples are not unsigned numbers of up to 16 bits";
  }
  return nullptr;
}
