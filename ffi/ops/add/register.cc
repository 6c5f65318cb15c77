#include "ops/add/add.h"
#include "runtime/registry.h"

namespace gpuops {
namespace {

const Family kFamily([](Registry& registry) { registry.add_op<Add>("add_vectors"); });

}  // namespace
}  // namespace gpuops
