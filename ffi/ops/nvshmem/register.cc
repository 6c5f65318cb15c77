#include "ops/nvshmem/nvshmem.h"
#include "runtime/registry.h"

namespace gpuops::nvshmem {
namespace {

void add_to(Registry& registry) {
  registry.add_op<BarrierAll>("nvshmem_barrier_all");
  registry.add_op<Read>("nvshmem_read");
}

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops::nvshmem
