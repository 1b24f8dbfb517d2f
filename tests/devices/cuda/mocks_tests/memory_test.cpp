#include <cmath>
#include <thread>

#include "kernels/planted.hpp"
#include "mocks_tests/rig.hpp"

namespace millrace::testing {

TEST_CASE("copies and kernels compute, and fresh memory is NaN") {
  check_no_breach([] {
    cudaStream_t stream = new_stream(3);
    float* output = on_device(4);
    increment(stream, upload(stream, Floats{1, 2}), output, 2);
    increment_through_struct(stream, output + 1, output + 2);
    const Floats result = download(stream, output, 4);
    expect(result[0] == 2 && result[1] == 3 && result[2] == 4 && std::isnan(result[3]));
    expect(std::isnan(*pinned(1)));
  });
}

TEST_CASE("a full device refuses memory until some is freed") {
  check_no_breach([] {
    mocks::configure({.memory_mib = 1});
    cudaSetDevice(0);
    float* most = on_device(200'000);
    expect(most != nullptr && on_device(200'000) == nullptr);
    expect(cudaGetLastError() == cudaErrorMemoryAllocation);
    expect(cudaGetLastError() == cudaSuccess);
    expect(cudaFree(most) == cudaSuccess && on_device(200'000) != nullptr);
  });
}

TEST_CASE("the wrong current device is a breach") {
  check_breach("never called cudaSetDevice", [] {
    cudaSetDevice(0);
    std::thread([] { on_device(1); }).join();
  });
  using Use = void (*)(cudaStream_t, float*);
  for (const Use use : std::initializer_list<Use>{
           [](cudaStream_t stream, float* values) { increment(stream, values, values, 1); },
           [](cudaStream_t stream, float* values) { zero(stream, values, 1); },
           [](cudaStream_t stream, float* values) { copy(stream, values, values + 1, 1); },
           [](cudaStream_t stream, float*) { record(stream); },
           [](cudaStream_t, float* values) { cudaFree(values); }}) {
    check_breach("wrong current device: it is 0", [=] {
      cudaStream_t stream = new_stream(1);
      float* values = on_device(2);
      cudaSetDevice(0);
      use(stream, values);
    });
  }
}

TEST_CASE("host access to device memory is a breach") {
  check_breach("host access to device memory", [] {
    cudaSetDevice(0);
    *static_cast<volatile float*>(on_device(1)) = 1;
  });
  check_breach("host access to device memory", [] {
    cudaStream_t stream = new_stream();
    expect(*static_cast<volatile float*>(upload(stream, Floats{1})) == 1);
  });
}

TEST_CASE("pageable memory in a copy or a kernel is a breach") {
  float local = 0;
  check_breach("pageable", [&] {
    cudaStream_t stream = new_stream();
    copy(stream, &local, on_device(1), 1);
  });
  check_breach("pageable", [&] {
    cudaStream_t stream = new_stream();
    copy(stream, on_device(1), &local, 1);
  });
  check_breach("pageable", [&] { increment(new_stream(), &local, &local, 1); });
}

TEST_CASE("a bad range is a breach") {
  const auto with_ten = [](void (*use)(cudaStream_t, float*)) {
    return [=] {
      cudaStream_t stream = new_stream();
      use(stream, on_device(10));
      cudaStreamSynchronize(stream);
    };
  };
  check_no_breach(with_ten([](cudaStream_t stream, float* ten) { zero(stream, ten + 1, 9); }));
  check_breach("out of bounds: 40 bytes at offset 4 of 40",
               with_ten([](cudaStream_t stream, float* ten) { zero(stream, ten + 1, 10); }));
  check_breach("out of bounds",
               with_ten([](cudaStream_t stream, float* ten) { zero(stream, ten - 1, 1); }));
  check_breach("overlap",
               with_ten([](cudaStream_t stream, float* ten) { copy(stream, ten, ten + 1, 2); }));
  check_breach("direction", with_ten([](cudaStream_t stream, float* ten) {
                 cudaMemcpyAsync(ten, pinned(1), 4, cudaMemcpyDeviceToHost, stream);
               }));
  check_breach("freed", with_ten([](cudaStream_t stream, float* ten) {
                 cudaFree(ten);
                 on_device(10);
                 zero(stream, ten, 1);
               }));
  check_breach("matching allocation",
               with_ten([](cudaStream_t, float* ten) { cudaFreeHost(ten); }));
  check_breach("foreign", with_ten([](cudaStream_t, float* ten) { zero(new_stream(1), ten, 1); }));
  check_breach("foreign", with_ten([](cudaStream_t, float* ten) {
                 increment_through_struct(new_stream(1), ten, ten);
               }));

  skip_unless_traced();
  check_breach(
      "thread 10 of block 0 reads 4 bytes at offset 40 of 40",
      with_ten([](cudaStream_t stream, float* ten) { increment(stream, ten, on_device(11), 11); }));
  check_breach("writes 16 bytes at offset 32 of 40", with_ten([](cudaStream_t stream, float* ten) {
                 copy_vector(stream, ten, ten + 8);
               }));
}

TEST_CASE("changing a pinned buffer before its copy is known to be done is a breach") {
  const auto refill = [](bool wait, int index) {
    return [=] {
      cudaStream_t stream = new_stream();
      float* slots = pinned(4);
      copy(stream, slots, on_device(2), 2);
      if (wait) cudaEventSynchronize(record(stream));
      slots[index] = 1;
      cudaStreamSynchronize(stream);
    };
  };
  check_no_breach(refill(true, 1));
  check_no_breach(refill(false, 2));
  check_breach("changed a pinned buffer", refill(false, 1));
}

TEST_CASE("a stream may change a pinned buffer around a copy from it") {
  check_no_breach([] {
    cudaStream_t stream = new_stream();
    float* values = upload(stream, Floats{1, 2, 3});
    float* slot = pinned(1);
    mocks::inject("stall:cudaMemcpyAsync:0:1");
    copy(stream, slot, values + 2, 1);
    copy(stream, values, slot, 1);
    copy(stream, slot, values + 1, 1);
    mocks::resume();
    expect(download(stream, values, 2) == Floats{1, 1});
  });
}

}  // namespace millrace::testing
