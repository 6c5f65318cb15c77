#include "ops/user/generated.h"
#include "ops/user/launch.h"
#include "runtime/registry.h"

namespace gpuops::user {
namespace {

void add_to(Registry& registry) {
  registry.add_op<Generated>("generated_kernel");
  registry.add_op<Launch>("cuda_kernel");
  registry.add_op<LaunchWithConstants>("cuda_kernel_with_constants");
  registry.add_op<NvshmemLaunch>("nvshmem_kernel");
  registry.constants["most_buffers"] = kMostBuffers;
  registry.constants["most_values"] = kMostValues;
}

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops::user
