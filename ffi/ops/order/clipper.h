#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "numeric/interpolate.h"
#include "numeric/ranks.h"
#include "ops/order/clip_parameters.h"
#include "solver/moments.h"
#include "solver/ordering.h"

namespace gpuops {

enum class ClipStep : uint8_t { kDone, kMoments, kMedian, kDeviation, kBounds };

// Sigma clipping of one slice by astropy's rule, or its mad_std. This is a state machine, so that
// sorted slices and searched ones share it: step() says what it needs to know next.
//
// The survivors of every round are a range of *places*, so no mask or copy is kept between rounds.
// Those are keys, or the ranks of a sorted slice.
template <class Place>
class Clipper {
 public:
  using Step = ClipStep;
  using Range = Interval<Place>;
  using Count = std::make_signed_t<Place>;

  // The sums start out about the `shift`.
  GPUOPS_HOST_DEVICE void start(Range usable, double shift) {
    step_ = Step::kMoments;
    is_last_ = has_median_ = false;
    retries_ = 0;
    rounds_ = below_ = loss_ = 0;
    count_ = -1;
    kept_ = within_bounds_ = usable;
    shift_ = shift;
    mean_ = std_ = median_ = spread_ = lower_ = upper_ = kNaN;
  }

  GPUOPS_HOST_DEVICE Step step() const { return step_; }
  // In the end, what the mask keeps.
  GPUOPS_HOST_DEVICE Range kept() const { return kept_; }
  GPUOPS_HOST_DEVICE bool is_last() const { return is_last_; }
  GPUOPS_HOST_DEVICE Count rounds() const { return rounds_; }
  // Of the elements that were last summed: how many lie before them, and how many fewer they are
  // than those of the round before.
  GPUOPS_HOST_DEVICE Count below() const { return below_; }
  GPUOPS_HOST_DEVICE Count loss() const { return loss_; }

  // A rough center and spread spare the first sums a second try.
  GPUOPS_HOST_DEVICE void expect(double center, double spread) {
    if (count_ < 0 && retries_ == 0) shift_ = round_shift(center, spread);
  }

  // Of the sums, or of the deviations.
  GPUOPS_HOST_DEVICE double center() const { return step_ == Step::kDeviation ? median_ : shift_; }
  GPUOPS_HOST_DEVICE Ordering ordering() const {
    return {step_ == Step::kDeviation, kept_, center()};
  }
  GPUOPS_HOST_DEVICE Ordering summing() const { return {false, kept_, shift_}; }
  GPUOPS_HOST_DEVICE Ranks ranks() const {
    return Ranks::middle(step_ == Step::kMedian ? below_ : 0, count_);
  }

  // Whether these are the elements whose sums it has already.
  GPUOPS_HOST_DEVICE bool knows(Count below, Count count) const {
    return count == count_ && below == below_;
  }

  // After kMoments.
  GPUOPS_HOST_DEVICE void take(const ClipParameters& parameters, const Moments& moments) {
    const auto below = static_cast<Count>(moments.below);
    const auto count = static_cast<Count>(moments.count);
    const bool is_known = knows(below, count);
    // A round that rejects nothing, or everything, is the last.
    if ((is_known || count == 0) && stop(parameters)) return;
    if (is_known) {
      step_ = has_median_ ? Step::kDone : Step::kMedian;
      return;
    }
    if (parameters.clips && !take_sums(moments.sums, count)) return;
    loss_ = std::max<Count>(count_ - count, 0);
    below_ = below;
    count_ = count;
    median_ = kNaN;
    has_median_ = count == 0;
    if (!parameters.clips) {
      const bool exists = count > 0 && (parameters.ignore_nan || count == moments.elements);
      step_ = exists ? Step::kMedian : Step::kDone;
    } else if (!has_median_ &&
               (is_last_ || !parameters.centers_on_mean || parameters.spreads_by_mad)) {
      step_ = Step::kMedian;
    } else {
      step_ = is_last_ ? Step::kDone : Step::kBounds;
    }
  }

  // After kMedian or kDeviation, with the values or deviations that have ranks().
  GPUOPS_HOST_DEVICE void take(const ClipParameters& parameters, double first, double second) {
    const double middle = interpolate(first, second, 0.5);
    if (step_ == Step::kDeviation) {
      spread_ = kMadToStd * middle;
      step_ = parameters.clips ? Step::kBounds : Step::kDone;
      return;
    }
    median_ = middle;
    has_median_ = true;
    if (is_last_ || !is_finite(median_)) {
      step_ = Step::kDone;
    } else {
      step_ = parameters.spreads_by_mad ? Step::kDeviation : Step::kBounds;
    }
  }

  // After kBounds. `between(lower, upper)` gives the usable places whose values lie within those. A
  // NaN leaves its end open.
  template <class Between>
  GPUOPS_KERNEL void move_bounds(const ClipParameters& parameters, Interval<double> sigmas,
                                 Between between) {
    const double center = parameters.centers_on_mean ? mean_ : median_;
    lower_ = center - spread_ * sigmas.low;
    upper_ = center + spread_ * sigmas.high;
    within_bounds_ = between(lower_, upper_);
    // In astropy nothing lies within a NaN bound, so that round is the last too.
    is_last_ = (++rounds_ == parameters.most_rounds) | !(lower_ <= upper_);
    kept_ = is_last_ && parameters.readmits ? within_bounds_ : common(kept_, within_bounds_);
    step_ = Step::kMoments;
  }

  // Takes the keys of the places that are kept.
  GPUOPS_HOST_DEVICE void answer(const ClipParameters& parameters, int64_t slice,
                                 KeyRange kept) const {
    if (!parameters.clips) return parameters.stds.store(slice, spread_);
    parameters.lower_bounds.store(slice, rounded_up(parameters, lower_));
    parameters.upper_bounds.store(slice, -rounded_up(parameters, -upper_));
    parameters.means.store(slice, mean_);
    parameters.medians.store(slice, median_);
    parameters.stds.store(slice, parameters.std_ddof == 0 ? std_ : corrected(parameters.std_ddof));
    parameters.counts.store(slice, count_);
    if (parameters.low_keys.data == nullptr) return;
    parameters.low_keys.store_bits(slice, kept.low);
    parameters.high_keys.store_bits(slice, kept.high);
  }

 private:
  // A mean more standard deviations than this from the shift costs the variance too many bits.
  static constexpr double kFarthestShift = 4;
  static constexpr int kMostRetries = 4;

  GPUOPS_HOST_DEVICE double corrected(int64_t ddof) const {
    const auto count = static_cast<double>(count_);
    return count_ > ddof ? std_ * std::sqrt(count / (count - static_cast<double>(ddof))) : kNaN;
  }

  // Rounded inward, float32 bounds still give the mask. Among integers that float32 skips, they
  // would not, and might cross, so there they are left to round to nearest.
  GPUOPS_HOST_DEVICE static double rounded_up(const ClipParameters& parameters, double bound) {
    const bool skips = !parameters.codec.type().is_float() && std::fabs(bound) > 0x1p24;
    if (parameters.lower_bounds.type.bytes == 8 || skips || bound != bound) return bound;
    return KeyCodec::value_as<uint32_t>(kFloat32, Format<uint32_t>(kFloat32).ceil_key(bound)) + 0.0;
  }

  // Applies the last bounds to all the data. Returns whether a value may have returned, so that
  // the moments must be taken again.
  GPUOPS_HOST_DEVICE bool stop(const ClipParameters& parameters) {
    is_last_ = true;
    if (!parameters.readmits) return false;
    const bool widens = kept_.low != within_bounds_.low || kept_.high != within_bounds_.high;
    kept_ = within_bounds_;
    return widens;
  }

  // Returns false if the sums must be taken again, about a better shift.
  GPUOPS_HOST_DEVICE bool take_sums(Sums sums, double count) {
    const auto [sum, squares] = sums;
    const double offset = sum / count;
    const double variance = (squares - offset * sum) / count;
    mean_ = shift_ + offset;
    spread_ = std_ = squares == kInfinity ? kInfinity : std::sqrt(std::max(variance, 0.0));
    const bool accurate = is_finite(std_) && std::fabs(offset) <= kFarthestShift * std_;
    retries_ = accurate || !is_finite(mean_) || retries_ == kMostRetries ? 0 : retries_ + 1;
    // Otherwise the shift stays, so that a Partition's sums serve the next round too.
    if (retries_ != 0) shift_ = round_shift(mean_, std_);
    return retries_ == 0;
  }

  // A shift with few digits keeps the sums of whole numbers exact, and so their ties with a bound.
  GPUOPS_HOST_DEVICE static double round_shift(double mean, double deviation) {
    constexpr uint64_t kExponent = uint64_t{0x7ff} << 52;
    const double unit = std::bit_cast<double>(std::bit_cast<uint64_t>(deviation) & kExponent);
    const double rounded = std::rint(mean / unit) * unit;
    return is_finite(rounded) ? rounded : mean;
  }

  Step step_;
  bool is_last_;
  bool has_median_;
  int retries_;
  Count rounds_;
  Range kept_;
  Range within_bounds_;
  double shift_;
  double lower_, upper_;
  // These describe the elements that were last summed.
  Count below_, count_, loss_;
  double mean_, std_, median_, spread_;
};

}  // namespace gpuops
