// A sum that drops no bit is the same at every scale. So the pass that finds a scale also adds at a
// guessed one, and a second pass is needed only where that has lost something.
#pragma once

#include <cstdint>

#include "ops/segment/reducers.h"

namespace gpuops::segment {

// The true scale, and the guess or else GuessedSum::kFailed.
template <class Word>
using Verdict = Total<Word, 2, false>;

template <class Real>
struct GuessedSum : Reals<Real> {
  using Sum = FloatSum<Real>;
  using typename Reals<Real>::Word;
  using Reals<Real>::kInfinite, Reals<Real>::kMantissaBits;

  using Verdict = segment::Verdict<Word>;
  static constexpr Word kFailed = ~Word{0};

  struct Total {
    typename Sum::Total sum;
    // Of the magnitudes. Negated, the least is the greatest, and 0 does not count.
    Word greatest, negated_least;

    __device__ Verdict verdict(Word guess) const {
      constexpr int kReach = Sum::Total::kCells * Sum::kDigitBits - 1 - kMantissaBits;
      const auto least = static_cast<int>((0 - negated_least) >> kMantissaBits);
      const Word scale = Scale<Real>::of(greatest);
      const bool is_exact =
          scale <= guess && (greatest == 0 || least + kReach >= Sum::exponent_of(guess));
      return {{scale, is_exact ? guess : kFailed}};
    }
  };

  // From the scale of a few elements.
  __device__ static Word guess(Word scale) {
    constexpr Word kStep = Word{1} << kMantissaBits;
    return min(scale + kHeadroom * kStep, kInfinite - kStep);
  }

  __device__ static void fold(Total& total, Word bits, Word guess) {
    Sum::add_digits(total.sum, bits, guess);
    const Word magnitude = bits & Format<Word>::kLowBits;
    total.greatest = max(total.greatest, magnitude);
    total.negated_least = max(total.negated_least, 0 - magnitude);
  }

  // The sum at the true scale.
  __device__ static typename Sum::Total rescaled(typename Sum::Total sum, Verdict verdict) {
    const auto [scale, guess] = verdict.cells;
    if (guess == kFailed) return sum;
    const int shift = Sum::exponent_of(guess) - Sum::exponent_of(scale);
#pragma unroll
    for (int i = sum.kCells - 1; i > 0; --i) {
      sum.cells[i - 1] += static_cast<int64_t>(sum.cells[i]) >> Sum::kDigitBits;
      sum.cells[i] = sum.cells[i] % (uint64_t{1} << Sum::kDigitBits) << shift;
    }
    sum.cells[0] <<= shift;
    return sum;
  }

 private:
  // In powers of two. More would lose the last bits of small elements more often.
  static constexpr int kHeadroom = 9;
};

// What a GuessedSum that has failed lacks.
template <class Real>
struct Correction : Reals<Real> {
  using Total = typename FloatSum<Real>::Total;
  using typename Reals<Real>::Word;

  struct Scales {
    Word right, guessed;
  };

  __device__ static void fold(Total& total, Word bits, Scales scales) {
    Total wrong{};
    FloatSum<Real>::add_digits(wrong, bits, scales.guessed);
    FloatSum<Real>::fold(total, bits, scales.right);
#pragma unroll
    for (int i = 0; i < Total::kCells; ++i) total.cells[i] -= wrong.cells[i];
  }
};

}  // namespace gpuops::segment
