#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "numeric/dtype.h"
#include "numeric/shape.h"

namespace gpuops {

// An operand or result, as this device holds it: its loop dimensions, and then its core ones.
struct Buffer {
  void* data;
  DType type;
  ShapeView dims;
  ShapeView core = {};
  // One per loop dimension, in elements. Zero where the buffer is broadcast or reduced.
  Shape strides = {};

  int64_t size() const { return product(dims); }
  int64_t core_size() const { return product(core); }
};

// One value of an enum, and the string that stands for it in Python.
template <class Enum>
struct Choice {
  const char* name;
  Enum value;
};

// Typed values by name. A look-up throws if the name is missing or its value has another type.
class Attributes {
 public:
  virtual ~Attributes() = default;
  virtual bool flag(std::string_view name) const = 0;
  virtual int64_t integer(std::string_view name) const = 0;
  virtual double real(std::string_view name) const = 0;
  virtual ShapeView integers(std::string_view name) const = 0;
  virtual std::string_view text(std::string_view name) const = 0;

  template <class Enum, size_t kCount>
  Enum choice(std::string_view name, const Choice<Enum> (&choices)[kCount]) const {
    const std::string_view chosen = text(name);
    for (const Choice<Enum>& each : choices) {
      if (chosen == each.name) return each.value;
    }
    throw std::invalid_argument(std::string(name) + " cannot be " + std::string(chosen));
  }
};

// One call of an op on one device, under the names of its signature (_core/signature.py).
class Call {
 public:
  // Operands or results. For each name, `ranges` has the index of its first buffer and their count.
  struct Buffers {
    std::vector<Buffer> all;
    const Attributes& ranges;

    std::span<const Buffer> named(std::string_view name) const;
    const Buffer& only(std::string_view name) const;
  };

  Call(Buffers operands, Buffers results, int64_t loop_rank, const Attributes& parameters);

  // The shape that the loop dimensions of all buffers broadcast to.
  ShapeView loop() const { return loop_; }
  // The loop shape with extent 1 in the call's `axes`, or with extent 1 in all the others.
  Shape kept_extents() const { return extents_where(false); }
  Shape reduced_extents() const { return extents_where(true); }

  const Buffer& operand(std::string_view name) const { return operands_.only(name); }
  const Buffer& result(std::string_view name) const { return results_.only(name); }
  // For a name that is optional, or stands for a list.
  std::span<const Buffer> operands(std::string_view name) const { return operands_.named(name); }
  std::span<const Buffer> results(std::string_view name) const { return results_.named(name); }
  std::span<const Buffer> results() const { return results_.all; }
  const Attributes& parameters() const { return parameters_; }

 private:
  Shape extents_where(bool reduced) const;
  void align(Buffer& buffer);

  Buffers operands_;
  Buffers results_;
  const Attributes& parameters_;
  Shape loop_;
};

}  // namespace gpuops
