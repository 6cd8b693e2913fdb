// The parts of libtorch that a tuned step needs and tch does not bind. shim.rs is the Rust side.
//
// Only device-neutral headers are used, so this builds without CUDA and links only libtorch_cpu and libc10.
// A function returns null, or the text of the exception that stopped it. No exception crosses into Rust.

#include <ATen/ATen.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/autocast_mode.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <optional>
#include <vector>

#include "guarded.h"

namespace {

const c10::Device kGpu(c10::kCUDA, 0);

using Tensors = const at::Tensor* const*;

// The entries of `list` that belong to parameters with a gradient.
std::vector<at::Tensor> active(Tensors params, size_t count, Tensors list) {
  std::vector<at::Tensor> picked;
  picked.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    if (params[i]->grad().defined()) picked.push_back(*list[i]);
  }
  return picked;
}

std::vector<at::Tensor> gradients(Tensors params, size_t count) {
  auto grads = active(params, count, params);
  TORCH_CHECK(!grads.empty(), "the loss depends on none of the model's parameters");
  for (auto& entry : grads) entry = at::Tensor(entry.grad());
  return grads;
}

std::optional<at::Tensor> if_given(const at::Tensor* tensor) {
  return tensor ? std::optional<at::Tensor>(*tensor) : std::nullopt;
}

}  // namespace

extern "C" {

const char* ow_start_cuda() {
  return guarded([] {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    at::empty({1}, at::TensorOptions(kGpu)).fill_(1).item<float>();
  });
}

const char* ow_gpu_memory(int64_t* allocated, int64_t* peak_allocated, int64_t* peak_reserved, int64_t* retries) {
  return guarded([&] {
    const auto stats = at::getDeviceAllocator(c10::kCUDA)->getDeviceStats(kGpu.index());
    const auto all = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    *allocated = stats.allocated_bytes[all].current;
    *peak_allocated = stats.allocated_bytes[all].peak;
    *peak_reserved = stats.reserved_bytes[all].peak;
    *retries = stats.num_alloc_retries;
  });
}

const char* ow_autocast(bool cuda, bool bf16, bool enabled) {
  return guarded([&] {
    const auto device = cuda ? c10::kCUDA : c10::kCPU;
    at::autocast::set_autocast_dtype(device, bf16 ? at::kBFloat16 : at::kHalf);
    at::autocast::set_autocast_enabled(device, enabled);
    // The cache holds casts of the weights, which the optimizer is about to change.
    if (!enabled) at::autocast::clear_cache();
  });
}

const char* ow_make_channels_last(const at::Tensor* weight) {
  return guarded([&] {
    at::NoGradGuard no_grad;
    weight->set_data(at::empty_like(*weight, weight->options(), at::MemoryFormat::ChannelsLast).copy_(*weight));
  });
}

// libtorch's host allocator hands a pinned block out again once the copies that read it have finished.
const char* ow_pinned_bytes(int64_t count, at::Tensor** out) {
  return guarded([&] { *out = new at::Tensor(at::empty({count}, at::dtype(at::kByte).pinned_memory(true))); });
}

const char* ow_pin(const at::Tensor* host, at::Tensor** out) {
  return guarded([&] { *out = new at::Tensor(host->pin_memory()); });
}

// Copies on a stream of its own, so that the copy overlaps queued compute. Later compute waits for it.
const char* ow_upload(const at::Tensor* host, at::Tensor** out) {
  return guarded([&] {
    const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    static const c10::Stream copies = cuda.getStreamFromGlobalPool(kGpu);
    const c10::Stream compute = cuda.getStream(kGpu);
    at::Tensor copy;
    {
      const c10::StreamGuard on(copies);
      copy = host->to(kGpu, host->scalar_type(), /*non_blocking=*/true);
    }
    c10::Event copied(c10::kCUDA);
    copied.record(copies);
    copied.block(compute);
    // Without this the allocator could give the block to the next copy while compute still reads it.
    copy.record_stream(compute);
    *out = new at::Tensor(std::move(copy));
  });
}

const char* ow_event_record(c10::Event** out) {
  return guarded([&] {
    c10::Event event(c10::kCUDA, c10::EventFlag::BACKEND_DEFAULT);  // the flag that keeps a time
    event.record(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(kGpu));
    *out = new c10::Event(std::move(event));
  });
}

const char* ow_event_reached(const c10::Event* event, bool* reached) {
  return guarded([&] { *reached = event->query(); });
}

const char* ow_event_millis(const c10::Event* from, const c10::Event* to, double* millis) {
  return guarded([&] { *millis = from->elapsedTime(*to); });
}

void ow_event_free(c10::Event* event) { delete event; }

const char* ow_adamw(Tensors params, Tensors means, Tensors squares, size_t count, const at::Tensor* step,
                     double lr, double weight_decay, const at::Tensor* overflowed) {
  return guarded([&] {
    at::NoGradGuard no_grad;
    const auto grads = gradients(params, count);
    const std::vector<at::Tensor> steps(grads.size(), *step);
    at::_fused_adamw_(active(params, count, params), grads, active(params, count, means),
                      active(params, count, squares), {}, steps, lr, /*beta1=*/0.9, /*beta2=*/0.999, weight_decay,
                      /*eps=*/1e-8, /*amsgrad=*/false, /*maximize=*/false, std::nullopt, if_given(overflowed));
  });
}

const char* ow_sgd(Tensors params, Tensors velocities, size_t count, double lr, double weight_decay,
                   const at::Tensor* overflowed) {
  return guarded([&] {
    at::NoGradGuard no_grad;
    at::_fused_sgd_(active(params, count, params), gradients(params, count), active(params, count, velocities),
                    weight_decay, /*momentum=*/0.9, lr, /*dampening=*/0, /*nesterov=*/false, /*maximize=*/false,
                    /*is_first_step=*/false, std::nullopt, if_given(overflowed));
  });
}

const char* ow_drop_gradients(Tensors params, size_t count) {
  return guarded([&] {
    for (size_t i = 0; i < count; ++i) params[i]->mutable_grad().reset();
  });
}

const char* ow_unscale(Tensors params, size_t count, const at::Tensor* scale, at::Tensor* overflowed) {
  return guarded([&] {
    at::NoGradGuard no_grad;
    overflowed->zero_();
    at::_amp_foreach_non_finite_check_and_unscale_(gradients(params, count), *overflowed, scale->reciprocal());
  });
}

const char* ow_update_scale(at::Tensor* scale, at::Tensor* good_steps, const at::Tensor* overflowed) {
  return guarded([&] {
    at::_amp_update_scale_(*scale, *good_steps, *overflowed, /*growth=*/2, /*backoff=*/0.5, /*interval=*/2000);
  });
}

}  // extern "C"
