// The only file that sees XLA's types.
#include "runtime/handler.h"

#include <cstring>
#include <exception>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>

#include "runtime/cpu/float_environment.h"
#include "runtime/cpu/huge_pages.h"
#include "runtime/error.h"
#include "xla/ffi/api/ffi.h"

#ifdef GPUOPS_WITH_CUDA
#include <cuda_runtime_api.h>

#include "runtime/cuda/status.h"
#endif

namespace gpuops {
namespace {

namespace ffi = xla::ffi;

template <class T>
T value_of(ffi::ErrorOr<T> decoded) {
  if (decoded.has_error()) throw std::invalid_argument(decoded.error().message());
  return std::move(*decoded);
}

DType to_dtype(ffi::DataType type) {
  const auto bytes = static_cast<uint8_t>(ffi::ByteWidth(type));
  switch (type) {
    case ffi::TOKEN:
    case ffi::PRED:
    case ffi::U8:
    case ffi::U16:
    case ffi::U32:
    case ffi::U64:
      return {Kind::kUnsigned, bytes};
    case ffi::S8:
    case ffi::S16:
    case ffi::S32:
    case ffi::S64:
      return {Kind::kSigned, bytes};
    case ffi::F8E4M3FN:
      return kFloat8E4M3;
    case ffi::F8E5M2:
      return kFloat8E5M2;
    case ffi::F16:
      return kFloat16;
    case ffi::BF16:
      return kBFloat16;
    case ffi::F32:
      return kFloat32;
    case ffi::F64:
      return kFloat64;
    case ffi::C64:
    case ffi::C128:
      return {Kind::kComplex, bytes};
    default:
      throw std::invalid_argument("a buffer has an unsupported dtype");
  }
}

Buffer to_buffer(ffi::AnyBuffer buffer) {
  const auto dims = buffer.dimensions();
  return {buffer.untyped_data(), to_dtype(buffer.element_type()), {dims.begin(), dims.size()}};
}

template <class T>
T attribute(const ffi::Dictionary& dictionary, std::string_view name) {
  auto decoded = dictionary.get<T>(name);
  if (decoded.has_value()) return *decoded;
  throw std::invalid_argument(std::string(name) + ": " + decoded.error().message());
}

class FfiAttributes final : public Attributes {
 public:
  FfiAttributes(const ffi::Dictionary& outer, std::string_view name)
      : own_(attribute<ffi::Dictionary>(outer, name)) {}

  bool flag(std::string_view name) const override { return attribute<bool>(own_, name); }
  int64_t integer(std::string_view name) const override { return attribute<int64_t>(own_, name); }
  double real(std::string_view name) const override { return attribute<double>(own_, name); }

  ShapeView integers(std::string_view name) const override {
    const auto values = attribute<ffi::Span<const int64_t>>(own_, name);
    return {values.begin(), values.size()};
  }

  std::string_view text(std::string_view name) const override {
    return attribute<std::string_view>(own_, name);
  }

 private:
  ffi::Dictionary own_;
};

template <class Body>
ffi::Error guarded(const char* name, const Body& body) {
  const auto failure = [name](ffi::ErrorCode code, const char* problem) {
    return ffi::Error(code, std::string("jax_gpuops: ") + name + ": " + problem);
  };
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return failure(ffi::ErrorCode::kInvalidArgument, error.what());
  } catch (const std::bad_alloc&) {
    return failure(ffi::ErrorCode::kResourceExhausted, "out of host memory");
  } catch (const std::exception& error) {
    return failure(ffi::ErrorCode::kInternal, error.what());
  } catch (...) {
    return failure(ffi::ErrorCode::kUnknown, "the kernel threw something that is no exception");
  }
}

void copy(const ffi::ThreadPool&, void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
}

#ifdef GPUOPS_WITH_CUDA
void copy(CudaStream stream, void* to, const void* from, size_t bytes) {
  cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream));
}
#endif

// A result that updates an operand starts with its contents. XLA forgets to give them one buffer
// where it passes slices of larger arrays as they lie.
template <class Backend>
void fill_updated(const Backend& backend, const ffi::Dictionary& attributes,
                  const std::vector<Buffer>& operands, const std::vector<Buffer>& results) {
  if (!attributes.contains("aliases")) return;
  const auto pairs = attribute<ffi::Span<const int64_t>>(attributes, "aliases");
  for (size_t i = 0; i + 1 < pairs.size(); i += 2) {
    const Buffer &from = operands.at(pairs[i]), &to = results.at(pairs[i + 1]);
    const int64_t bytes = to.size() * to.type.bytes;
    require(bytes == from.size() * from.type.bytes, "a result is not the size of what it updates");
    if (to.data != from.data && bytes > 0) copy(backend, to.data, from.data, bytes);
  }
}

template <class Backend, class Run>
struct Runner {
  const char* name;
  Run run;

  ffi::Error operator()(Backend backend, ffi::RemainingArgs arguments, ffi::RemainingRets returns,
                        ffi::Dictionary attributes) const {
    return guarded(name, [&] {
      const FfiAttributes operand_ranges(attributes, "operands");
      const FfiAttributes result_ranges(attributes, "results");
      const FfiAttributes parameters(attributes, "parameters");
      Call::Buffers operands{{}, operand_ranges};
      Call::Buffers results{{}, result_ranges};
      operands.all.reserve(arguments.size());
      results.all.reserve(returns.size());
      for (size_t i = 0; i < arguments.size(); ++i) {
        operands.all.push_back(to_buffer(value_of(arguments.get<ffi::AnyBuffer>(i))));
      }
      for (size_t i = 0; i < returns.size(); ++i) {
        results.all.push_back(to_buffer(*value_of(returns.get<ffi::AnyBuffer>(i))));
      }
      fill_updated(backend, attributes, operands.all, results.all);
      const auto loop_rank = attribute<int64_t>(attributes, "loop_rank");
      run(Call(std::move(operands), std::move(results), loop_rank, parameters), backend);
    });
  }
};

Handler as_handler(const std::shared_ptr<ffi::Ffi>& bound) {
  return [bound](XLA_FFI_CallFrame* frame) { return bound->Call(frame); };
}

template <class Context, class Backend, class Run>
Handler bind(const char* name, Run run, std::initializer_list<ffi::Traits> traits) {
  auto binding = ffi::Ffi::Bind().Ctx<Context>().RemainingArgs().RemainingRets().Attrs();
  return as_handler(binding.To(Runner<Backend, Run>{name, run}, traits));
}

}  // namespace

Handler cpu_handler(const char* name, void (*run)(const Call&, const ThreadPool&)) {
  const auto on_pool = [run](const Call& call, ffi::ThreadPool pool) {
    const cpu::ExactFloats exact_floats;
    for (const Buffer& result : call.results())
      cpu::prefer_huge_pages(result.data, result.size() * result.type.bytes);
    const auto schedule = [&pool](std::function<void()> task) { pool.Schedule(std::move(task)); };
    run(call, ThreadPool{pool.num_threads(), schedule});
  };
  return bind<ffi::ThreadPool, ffi::ThreadPool>(name, on_pool, {});
}

#ifdef GPUOPS_WITH_CUDA
Handler cuda_handler(const char* name, void (*run)(const Call&, CudaStream), bool joins_graphs) {
  using Stream = ffi::PlatformStream<CudaStream>;
  if (!joins_graphs) return bind<Stream, CudaStream>(name, run, {});
  return bind<Stream, CudaStream>(name, run, {ffi::Traits::kCmdBufferCompatible});
}
#endif

Handler prepare_handler(const char* name, void (*prepare)(const Attributes&)) {
  const auto run = [=](ffi::RemainingArgs, ffi::RemainingRets, ffi::Dictionary attributes) {
    return guarded(name, [&] { prepare(FfiAttributes(attributes, "parameters")); });
  };
  return as_handler(ffi::Ffi::BindPrepare().RemainingArgs().RemainingRets().Attrs().To(run));
}

std::vector<int> ffi_version() { return {XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR}; }

}  // namespace gpuops
