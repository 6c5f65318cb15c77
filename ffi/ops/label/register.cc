#include "ops/label/borders.h"
#include "ops/label/label.h"
#include "runtime/registry.h"

namespace gpuops::label {
namespace {

void add_to(Registry& registry) {
  registry.add_op<Label>("label");
  registry.add_op<ConnectLabels>("connect_labels");
  registry.add_op<Relabel>("relabel");
}

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops::label
