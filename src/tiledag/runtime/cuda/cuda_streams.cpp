#include <tiledag/runtime/cuda/cuda_streams.h>

#include <list>

#include <tiledag/runtime/cuda/cuda_faults.h>
#include <tiledag/runtime/cuda/gpu.h>

namespace tiledag::detail {
namespace {

/// An event of the current context.
class OwnedEvent {
 public:
  OwnedEvent(const CudaDriver& driver, cu::EventFlag flags) : driver_(driver) {
    driver.check(driver.create_event(&event_, static_cast<unsigned>(flags)), "make an event");
  }
  OwnedEvent(const OwnedEvent&) = delete;
  OwnedEvent& operator=(const OwnedEvent&) = delete;
  ~OwnedEvent() {
    insist([&] { return driver_.destroy_event(event_); });
  }

  cu::Event get() const { return event_; }
  void record(void* stream) const {
    driver_.check(driver_.record_event(event_, as_stream(stream)), "put an event on a stream");
  }

 private:
  const CudaDriver& driver_;
  cu::Event event_ = nullptr;
};

/// The memory of one GPU that other streams have been given.
class Loans {
 public:
  struct Loan {
    std::shared_ptr<void> memory;
    void* user;
    std::optional<void*> home;
  };
  /// A loan is held in a list of one, so that its end can be postponed without allocating.
  using List = std::list<Loan>;

  explicit Loans(Device device) : gpu_(Gpu::get(device)) {}

  /// Ends these, and those that a capture has held up.
  void end(List& loans) noexcept {
    const ContextScope scope(gpu_, std::nothrow);
    if (!scope.entered()) return loans.clear();
    std::unique_lock lock(mutex_);
    loans.splice(loans.end(), postponed_);
    // Releasing memory may run another library's code, which may come back here.
    lock.unlock();
    loans.remove_if([&](const Loan& loan) { return is_ordered(loan); });
    lock.lock();
    postponed_.splice(postponed_.end(), loans);
  }

 private:
  bool is_ordered(const Loan& loan) const noexcept {
    const auto is_captured = [&](void* stream) {
      return gpu_.is_capturing(as_stream(stream), std::nothrow);
    };
    if (is_captured(loan.user) || is_captured(loan.home.value_or(loan.user))) return false;
    const RelaxedCapture relaxed(gpu_.driver);
    try {
      if (loan.home) {
        cuda_order_streams(gpu_.device, loan.user, *loan.home);
        return true;
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): waiting does as well
    }
    insist([&] { return gpu_.driver.synchronize(as_stream(loan.user)); });
    return true;
  }

  const Gpu& gpu_;
  ForkSafeMutex mutex_;
  List postponed_;
};

}  // namespace

void cuda_order_streams(Device device, void* earlier, void* later) {
  if (earlier == later) return;
  const Gpu& gpu = Gpu::get(device);
  const ContextScope scope(gpu);
  const OwnedEvent event(gpu.driver, cu::kUntimed);
  event.record(earlier);
  gpu.driver.check(gpu.driver.queue_after_event(as_stream(later), event.get(), 0),
                   "order two streams");
}

bool cuda_is_capturing(Device device, void* stream) {
  const Gpu& gpu = Gpu::get(device);
  const ContextScope scope(gpu);
  return gpu.is_capturing(as_stream(stream));
}

std::shared_ptr<void> cuda_released_after(std::shared_ptr<void> memory, Device device, void* user,
                                          std::optional<void*> home) {
  if (home == user) return memory;
  Loans& loans = for_gpu<Loans>(device);
  void* const address = memory.get();
  Loans::List loan = {{std::move(memory), user, home}};
  return {address, [&loans, loan = std::move(loan)](void*) mutable { loans.end(loan); }};
}

void cuda_synchronize(Device device, void* stream) {
  const Gpu& gpu = Gpu::get(device);
  const ContextScope scope(gpu);
  gpu.driver.check(gpu.driver.synchronize(as_stream(stream)), "wait for the GPU");
  raise_recorded_fault(device);
}

double cuda_seconds(Device device, void* stream, const std::function<void()>& enqueue) {
  const Gpu& gpu = Gpu::get(device);
  const CudaDriver& driver = gpu.driver;
  const ContextScope scope(gpu);
  const auto check = [&](cu::Result result) { driver.check(result, "time the GPU's work"); };
  const OwnedEvent start(driver, {});
  const OwnedEvent end(driver, {});
  start.record(stream);
  enqueue();
  end.record(stream);
  check(driver.wait_for_event(end.get()));
  float milliseconds = 0;
  check(driver.elapsed_milliseconds(&milliseconds, start.get(), end.get()));
  return milliseconds * 1e-3;
}

void cuda_enqueue_copy(Device device, void* to, const void* from, int64_t bytes, void* stream) {
  const Gpu& gpu = Gpu::get(device);
  const ContextScope scope(gpu);
  gpu.driver.check(
      gpu.driver.copy_on_device(as_address(to), as_address(from), bytes, as_stream(stream)),
      "copy on the GPU");
}

}  // namespace tiledag::detail
