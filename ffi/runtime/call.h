#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "numeric/dtype.h"
#include "numeric/shape.h"

namespace gpuops {

// An operand or result, as this device holds it. Its leading dimensions line up with the loop
// shape's.
struct Buffer {
  void* data;
  DType type;
  ShapeView dims;
  // One per loop dimension, in elements. Zero where the buffer is broadcast or reduced.
  Shape strides = {};
  // The number of elements in the dimensions after the loop shape's.
  int64_t core_size = 1;

  int64_t size() const { return product(dims); }
};

class Attributes {
 public:
  virtual ~Attributes() = default;
  virtual bool contains(std::string_view name) const = 0;
  virtual int64_t integer(std::string_view name) const = 0;
  virtual ShapeView integers(std::string_view name) const = 0;
};

// One call of an op on one shard. The *loop shape* is the shape that all operands broadcast to.
class Call {
 public:
  Call(std::vector<Buffer> operands, std::vector<Buffer> results, const Attributes& attributes);

  ShapeView loop() const { return loop_; }
  // The loop shape with extent 1 in the call's `axes`, or with extent 1 in all the others.
  Shape kept_extents() const { return extents_where(false); }
  Shape reduced_extents() const { return extents_where(true); }
  const Buffer& operand(size_t index) const { return operands_.at(index); }
  const Buffer& result(size_t index) const { return results_.at(index); }
  std::span<const Buffer> operands() const { return operands_; }
  std::span<const Buffer> results() const { return results_; }
  const Attributes& attributes() const { return attributes_; }

 private:
  Shape extents_where(bool reduced) const;
  void restore_order(ShapeView places);
  void align(Buffer& buffer, ShapeView spans);

  std::vector<Buffer> operands_;
  std::vector<Buffer> results_;
  const Attributes& attributes_;
  std::vector<Shape> restored_dims_;
  Shape loop_;
};

}  // namespace gpuops
