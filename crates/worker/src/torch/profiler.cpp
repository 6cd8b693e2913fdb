// libtorch's profiler (Kineto), which tch does not bind. profiler.rs is the Rust side.
//
// As in shim.cpp, a function returns null or the text of the exception that stopped it.

#include <torch/csrc/autograd/profiler_kineto.h>

#include <set>
#include <string>

#include "guarded.h"

namespace {

namespace profiler = torch::autograd::profiler;
namespace impl = torch::profiler::impl;

// libkineto's number for an operator. Calls into CUDA and its own overhead have others, and ids of their own.
constexpr uint8_t kCpuOperator = 0;

enum class Kind : uint8_t { Operator, Kernel, Allocation };

struct Span {
  Kind kind;
  const char* name;
  const char* shapes;
  const char* stack;
  uint64_t thread, start_ns, end_ns, id;
  int64_t bytes;
};

std::string shapes_of(const profiler::KinetoEvent& event) {
  std::string text;
  for (const auto& shape : event.shapes()) {
    if (!shape.empty()) text += c10::str(text.empty() ? "" : ", ", c10::IntArrayRef(shape));
  }
  return text;
}

}  // namespace

extern "C" {

const char* ow_profiler_start(bool cuda, bool shapes, bool memory, bool stacks) {
  return guarded([&] {
    const impl::ProfilerConfig config(impl::ProfilerState::KINETO, shapes, memory, stacks);
    std::set<impl::ActivityType> activities{impl::ActivityType::CPU};
    if (cuda) activities.insert(impl::ActivityType::CUDA);
    profiler::prepareProfiler(config, activities);
    profiler::enableProfiler(config, activities);
  });
}

const char* ow_profiler_stop(void (*take)(void*, const Span*), void* spans) {
  return guarded([&] {
    const auto result = profiler::disableProfiler();
    for (const auto& event : result->events()) {
      const std::string name = event.name(), shapes = shapes_of(event), stack = c10::Join("\n", event.stack());
      Span span{Kind::Operator, name.c_str(), shapes.c_str(), stack.c_str(), event.startThreadId(),
                event.startNs(), event.startNs() + event.durationNs(), event.correlationId(), 0};
      if (name == "[memory]") {
        span.kind = Kind::Allocation;
        span.bytes = event.nBytes();
      } else if (event.deviceType() == c10::DeviceType::CUDA) {
        span.kind = Kind::Kernel;
        span.id = event.linkedCorrelationId();
      } else if (event.activityType() != kCpuOperator || event.isAsync()) {
        continue;
      }
      take(spans, &span);
    }
  });
}

}  // extern "C"
