// Measures the objects of a stack of labelled images. An image and a label make one *place*.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/segment/segment.h"
#include "ops/segment/tallies.h"
#include "slices/index_array.h"
#include "slices/output.h"

namespace gpuops::segment {

// This device's part of the images, whose axes come last.
struct LabelledImages {
  const uint32_t* labels;
  const void* values = nullptr;
  DType type = kFloat32;
  int64_t count;
  uint32_t objects;
  int64_t extents[kMostAxes] = {1, 1, 1};
  // Where this part starts in the whole images.
  const uint32_t* starts;

  explicit LabelledImages(const Call& call)
      : labels(static_cast<const uint32_t*>(call.operand("labels").data)),
        count(product(call.kept_extents())),
        objects(static_cast<uint32_t>(call.result("sums").core[0])),
        starts(static_cast<const uint32_t*>(call.operand("starts").data)) {
    const size_t rank = call.parameters().integers("axes").size();
    require(rank <= kMostAxes && count * objects < UINT32_MAX, "there are too many axes or labels");
    std::ranges::copy(call.loop().last(rank), extents + kMostAxes - rank);
    require(
        count * product(extents) == call.operand("labels").size() && product(extents) <= UINT32_MAX,
        "an image's axes must come last, and have fewer than 2^32 pixels");
    for (const Buffer& image : call.operands("image")) values = image.data, type = image.type;
  }

  GPUOPS_HOST_DEVICE Indices in_whole_image(Indices own) const {
    return {own[0] + starts[0], own[1] + starts[1], own[2] + starts[2]};
  }
};

// The pixels of a piece, and which of them are still to be tallied.
template <class Pass>
class Pixels {
 public:
  // The piece starts at `offset` in the flat array, and may be cut short or empty.
  GPUOPS_KERNEL Pixels(const LabelledImages& images, const Pass& pass, int64_t offset,
                       uint32_t step, uint32_t length)
      : first_(images.labels + offset), step_(step) {
    read(first_, length >= kPiecePixels ? kAll : low_bits(static_cast<int>(length)), labels_);
    left_ = kAll & ~those_with(0);
    if (!Pass::kHasImage || left_ == 0) return;
    with_width_for<Word>(images.type, [&]<class Bits>(Bits) {
      read(static_cast<const Bits*>(images.values) + offset, length >= kPiecePixels ? kAll : left_,
           values_);
    });
    pass.decode(values_);
  }

  GPUOPS_KERNEL bool has_more() const { return left_ != 0; }
  GPUOPS_KERNEL const auto& values() const { return values_; }

  // Returns the pixels of the next object, and gives its label less 1.
  GPUOPS_KERNEL uint32_t take(uint32_t& object) {
    object = first_[uint64_t{step_} * lowest_bit(left_)];
    const uint32_t mask = those_with(object--);
    left_ -= mask;
    return mask;
  }

 private:
  using Word = Pass::Word;
  static constexpr uint32_t kAll = (1 << kPiecePixels) - 1;

  template <class From, class To>
  GPUOPS_KERNEL void read(const From* first, uint32_t mask, To (&to)[kPiecePixels]) const {
    if (mask == kAll) {
      GPUOPS_UNROLLED
      for (uint32_t i = 0; i < kPiecePixels; ++i) to[i] = first[uint64_t{step_} * i];
    } else {
      GPUOPS_UNROLLED
      for (uint32_t i = 0; i < kPiecePixels; ++i)
        to[i] = mask >> i & 1 ? first[uint64_t{step_} * i] : 0;
    }
  }

  GPUOPS_KERNEL uint32_t those_with(uint32_t label) const {
    uint32_t mask = 0;
    GPUOPS_UNROLLED
    for (int i = 0; i < kPiecePixels; ++i) {
      if (labels_[i] == label) mask += 1 << i;
    }
    return mask;
  }

  const uint32_t* first_;
  uint32_t step_;
  uint32_t left_;
  uint32_t labels_[kPiecePixels];
  Word values_[kPiecePixels];
};

// A Tally for each place, as two tables that devices can add up and maximise.
template <class Tally>
struct Tallies {
  typename Tally::Sums* sums;
  typename Tally::Maxima* maxima;
  int64_t places;

  Tallies(const Call& call, const LabelledImages& images) : places(images.count * images.objects) {
    sums = table_of<typename Tally::Sums>(call.result("sums"), places);
    maxima = table_of<typename Tally::Maxima>(call.result("maxima"), places);
  }
};

// One pass over the images: Outline, or Flux if it has the operand `known`, the former's maxima.
struct TallyObjects {
  const Call& call;
  LabelledImages images;

  explicit TallyObjects(const Call& call) : call(call), images(call) {}

  // Calls `body(pass, tallies)`.
  template <class Body>
  void with_pass(Body body) const {
    const auto run = [&]<class Pass>(const Pass& pass) {
      body(pass, Tallies<typename Pass::Tally>(call, images));
    };
    const KeyCodec codec(images.type);
    const bool is_volume = call.parameters().integers("axes").size() == kMostAxes;
    if (call.operands("image").empty()) {
      return is_volume ? run(Outline<3, uint32_t, false>{codec})
                       : run(Outline<2, uint32_t, false>{codec});
    }
    with_key_type(images.type, [&]<class Word>(Word) {
      if (call.operands("known").empty()) {
        return is_volume ? run(Outline<3, Word, true>{codec}) : run(Outline<2, Word, true>{codec});
      }
      const Buffer& known = call.operand("known");
      const auto* maxima = static_cast<const Word*>(known.data);
      const auto pitch = static_cast<int>(known.core.back());
      const auto* strides = static_cast<const uint32_t*>(call.operand("strides").data);
      if (images.type.is_float()) return run(Flux<Word, true>{codec, maxima, pitch, strides});
      run(Flux<Word, false>{codec, maxima, pitch, strides});
    });
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

// Turns the tables of both passes into the results.
struct FinishObjects {
  int64_t places;
  int rank;
  const uint64_t* sums;
  IndexArray maxima;
  int sum_count, maximum_count;
  IndexArray area, box;
  Output centroid;

  // With an image.
  KeyCodec codec{kFloat32};
  const uint64_t* flux = nullptr;
  const uint32_t* strides = nullptr;
  IndexArray first_peak, peak_position;
  Output sum, peak;

  explicit FinishObjects(const Call& call)
      : places(call.result("area").size()),
        rank(static_cast<int>(call.result("centroid").core.back())),
        sums(static_cast<const uint64_t*>(call.operand("sums").data)),
        maxima(call.operand("maxima"), 0),
        sum_count(static_cast<int>(call.operand("sums").core.back())),
        maximum_count(static_cast<int>(call.operand("maxima").core.back())),
        area(call.result("area"), 0),
        box(call.result("box"), 0),
        centroid(call.result("centroid")) {
    if (call.operands("flux").empty()) return;
    codec = KeyCodec(call.result("peak").type);
    flux = static_cast<const uint64_t*>(call.operand("flux").data);
    first_peak = IndexArray(call.operand("first_peak"), 0);
    peak_position = IndexArray(call.result("peak_position"), 0);
    sum = Output(call.result("sum")), peak = Output(call.result("peak"));
    strides = static_cast<const uint32_t*>(call.operand("strides").data) + kMostAxes - rank;
  }

  GPUOPS_KERNEL void answer(int64_t place) const {
    const uint64_t* own = sums + place * sum_count;
    const IndexArray ends = maxima.from(place * maximum_count);
    area.store(place, static_cast<int64_t>(own[0]));
    uint32_t flat = flux == nullptr || own[0] == 0 ? 0 : ~first_peak.load(place);
    GPUOPS_ROLLED
    for (int i = 0; i < rank; ++i) {
      const int64_t axis = sum_count - 1 - rank + i;
      const int64_t slot = place * rank + i;
      box.store(2 * slot, own[0] == 0 ? 0 : static_cast<uint32_t>(~ends.load(2 * axis)));
      box.store(2 * slot + 1, ends.load(2 * axis + 1));
      centroid.store(slot, static_cast<double>(own[1 + axis]) / static_cast<double>(own[0]));
      if (flux == nullptr) continue;
      const uint32_t index = flat == 0 ? 0 : flat / strides[i];
      peak_position.store(slot, index);
      flat -= index * strides[i];
    }
    if (flux == nullptr) return;
    const uint64_t scale = ends.load(maximum_count - 2), key = ends.load(maximum_count - 1);
    maxima.wide ? finish_image<uint64_t>(place, own[0], scale, key)
                : finish_image<uint32_t>(place, own[0], scale, key);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  template <class Word>
  GPUOPS_KERNEL void finish_image(int64_t place, uint64_t pixels, Word scale, Word key) const {
    using Sum = FloatSum<RealOf<Word>>;
    const DType type = codec.type();
    peak.store_bits(place, Extreme<Word>{codec, false}.finish({{key}}, 0, 1));
    const auto total = reinterpret_cast<const Sum::Total*>(flux)[place];
    if (type.is_float()) {
      return sum.store_bits(place, Sum{{type}, sum.type}.finish(total, scale, 1));
    }
    const __int128_t zero = type.kind == Kind::kSigned ? codec.last_key() / 2 + 1 : 0;
    const __int128_t exact = (__int128_t{total.cells[1]} << 32) + total.cells[0] - zero * pixels;
    sum.store(place, static_cast<double>(exact));
  }
};

}  // namespace gpuops::segment
