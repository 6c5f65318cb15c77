// The only file that sees XLA's types: it decodes a call, runs the op and reports any failure.
#include "runtime/handlers.h"

#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>

#include "ops/add/add.h"
#include "ops/order/distributed.h"
#include "ops/order/statistics.h"
#include "ops/outliers/count.h"
#include "ops/outliers/mask.h"
#include "ops/outliers/select.h"
#include "ops/outliers/tree_count.h"
#include "ops/resample/sample.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/cpu/float_environment.h"
#include "runtime/cpu/huge_pages.h"
#include "xla/ffi/api/ffi.h"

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
    case ffi::F16:
      return kFloat16;
    case ffi::BF16:
      return kBFloat16;
    case ffi::F32:
      return kFloat32;
    case ffi::F64:
      return kFloat64;
    default:
      throw std::invalid_argument("a buffer has an unsupported dtype");
  }
}

Buffer to_buffer(ffi::AnyBuffer buffer) {
  const auto dims = buffer.dimensions();
  return {buffer.untyped_data(), to_dtype(buffer.element_type()), {dims.begin(), dims.size()}};
}

class FfiAttributes final : public Attributes {
 public:
  explicit FfiAttributes(ffi::Dictionary dictionary) : dictionary_(dictionary) {}

  bool contains(std::string_view name) const override { return dictionary_.contains(name); }

  int64_t integer(std::string_view name) const override {
    return value_of(dictionary_.get<int64_t>(name));
  }

  ShapeView integers(std::string_view name) const override {
    const auto values = value_of(dictionary_.get<ffi::Span<const int64_t>>(name));
    return {values.begin(), values.size()};
  }

 private:
  ffi::Dictionary dictionary_;
};

template <class Backend>
struct Runner {
  const char* name;
  void (*run)(const Call&, Backend);

  ffi::Error operator()(Backend backend, ffi::RemainingArgs arguments, ffi::RemainingRets returns,
                        ffi::Dictionary dictionary) const {
    try {
      std::vector<Buffer> operands;
      std::vector<Buffer> results;
      operands.reserve(arguments.size());
      results.reserve(returns.size());
      for (size_t i = 0; i < arguments.size(); ++i) {
        operands.push_back(to_buffer(value_of(arguments.get<ffi::AnyBuffer>(i))));
      }
      for (size_t i = 0; i < returns.size(); ++i) {
        results.push_back(to_buffer(*value_of(returns.get<ffi::AnyBuffer>(i))));
      }
      const FfiAttributes attributes(dictionary);
      run(Call(std::move(operands), std::move(results), attributes), backend);
      return ffi::Error::Success();
    } catch (const std::invalid_argument& error) {
      return failure(ffi::ErrorCode::kInvalidArgument, error.what());
    } catch (const std::bad_alloc&) {
      return failure(ffi::ErrorCode::kResourceExhausted, "out of host memory");
    } catch (const std::exception& error) {
      return failure(ffi::ErrorCode::kInternal, error.what());
    }
  }

  ffi::Error failure(ffi::ErrorCode code, const char* problem) const {
    return {code, std::string("jax_gpuops: ") + name + ": " + problem};
  }
};

template <class Context, class Backend>
ffi::Ffi* bind(Runner<Backend> runner, std::initializer_list<ffi::Traits> traits) {
  auto binding = ffi::Ffi::Bind().Ctx<Context>().RemainingArgs().RemainingRets().Attrs();
  return binding.To(runner, traits).release();
}

template <class Op>
XLA_FFI_Error* cpu_handler(XLA_FFI_CallFrame* frame) {
  constexpr auto run = [](const Call& call, ffi::ThreadPool pool) {
    const cpu::ExactFloats exact_floats;
    for (const Buffer& result : call.results()) cpu::prefer_huge_pages(result);
    const auto schedule = [&pool](std::function<void()> task) { pool.Schedule(std::move(task)); };
    Op(call).run(ThreadPool{pool.num_threads(), schedule});
  };
  static const ffi::Ffi* handler = bind<ffi::ThreadPool, ffi::ThreadPool>({Op::kName, run}, {});
  return handler->Call(frame);
}

template <class Op>
XLA_FFI_Error* cuda_handler(XLA_FFI_CallFrame* frame) {
  constexpr auto run = [](const Call& call, CudaStream stream) { Op(call).run(stream); };
  constexpr auto bind_cuda = bind<ffi::PlatformStream<CudaStream>, CudaStream>;
  constexpr bool kStaysOut = requires { Op::kStaysOutOfGraphs; };
  static const ffi::Ffi* handler =
      kStaysOut ? bind_cuda({Op::kName, run}, {})
                : bind_cuda({Op::kName, run}, {ffi::Traits::kCmdBufferCompatible});
  return handler->Call(frame);
}

template <class Op>
Handlers handlers_of() {
  Handlers handlers{Op::kName, reinterpret_cast<void*>(&cpu_handler<Op>), nullptr};
#ifdef GPUOPS_WITH_CUDA
  handlers.cuda = reinterpret_cast<void*>(&cuda_handler<Op>);
#endif
  return handlers;
}

}  // namespace

std::vector<Handlers> all_handlers() {
  return {handlers_of<Add>(),       handlers_of<Mask>(),         handlers_of<Count>(),
          handlers_of<Select>(),    handlers_of<TreeCount>(),    handlers_of<Statistics>(),
          handlers_of<Histogram>(), handlers_of<Advance>(),      handlers_of<ClipMask>(),
          handlers_of<Sample>(),    handlers_of<SampleTexture>()};
}

std::vector<int> ffi_version() { return {XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR}; }

}  // namespace gpuops
