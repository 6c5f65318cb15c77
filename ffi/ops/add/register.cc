#include "ops/add/add.h"
#include "runtime/registry.h"

namespace gpuops {
namespace {

void add_to(Registry& registry) { registry.add_op<Add>("add_vectors"); }

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops
