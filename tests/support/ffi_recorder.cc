// Stands in for NVSHMEM's handlers on the CPU, and notes the order of their calls.
#include <cstring>
#include <mutex>
#include <string>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static std::mutex mutex;
static std::string calls;

template <char kLetter>
static ffi::Error note(ffi::RemainingArgs, ffi::RemainingRets results, ffi::Dictionary attributes) {
  const auto entry = attributes.get<ffi::Dictionary>("parameters")->get<std::string_view>("entry");
  auto first = *results.get<ffi::AnyBuffer>(0);
  if (results.size() > 1) std::memset(first->untyped_data(), 0, first->size_bytes());
  const std::scoped_lock lock(mutex);
  calls += entry.has_value() && *entry == "gpuops_put" ? 'p' : kLetter;
  return ffi::Error::Success();
}

static auto anything() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs(); }

XLA_FFI_DEFINE_HANDLER_SYMBOL(barrier_all, note<'b'>, anything());
XLA_FFI_DEFINE_HANDLER_SYMBOL(kernel, note<'k'>, anything());
XLA_FFI_DEFINE_HANDLER_SYMBOL(read_own, note<'r'>, anything());

extern "C" const char* take_calls() {
  static std::string taken;
  taken = std::move(calls);
  calls.clear();
  return taken.c_str();
}
