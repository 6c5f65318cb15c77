#include "ops/segment/objects.h"

#include <atomic>
#include <vector>

#include "runtime/cpu/answer_each.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::segment {
namespace {

template <class Total>
void combine_atomically(Total& target, const Total& own) {
  for (int i = 0; i < Total::kCells; ++i) {
    std::atomic_ref cell(target.cells[i]);
    auto found = cell.load(std::memory_order_relaxed);
    if (Total::kAdds) cell.fetch_add(own.cells[i], std::memory_order_relaxed);
    while (!Total::kAdds && found < own.cells[i] &&
           !cell.compare_exchange_weak(found, own.cells[i], std::memory_order_relaxed)) {
    }
  }
}

// The tallies of the objects that a thread has met last. Those in a row have neighbouring labels.
template <class Tally>
class Recent {
 public:
  explicit Recent(const Tallies<Tally>& all) : all_(all), slots_(kSlots) {}

  void add(uint32_t place, const Tally& own) {
    Slot& slot = slots_[place % kSlots];
    if (slot.place == place) return slot.tally.combine(own);
    flush(slot);
    slot = {place, own};
  }

  void flush() const {
    for (const Slot& slot : slots_) flush(slot);
  }

 private:
  static constexpr uint32_t kSlots = 2048;

  struct Slot {
    uint32_t place = UINT32_MAX;
    Tally tally;
  };

  void flush(const Slot& slot) const {
    if (slot.place == UINT32_MAX) return;
    combine_atomically(all_.sums[slot.place], slot.tally.sums);
    combine_atomically(all_.maxima[slot.place], slot.tally.maxima);
  }

  Tallies<Tally> all_;
  std::vector<Slot> slots_;
};

template <class Pass>
void tally_pieces(const LabelledImages& images, const Pass& pass,
                  const Tallies<typename Pass::Tally>& tallies, int64_t begin, int64_t end) {
  const auto [depth, height, width] = images.extents;
  const int64_t per_row = ceil_div<int64_t>(width, kPiecePixels);
  Recent recent(tallies);
  for (int64_t row = begin / per_row; row * per_row < end; ++row) {
    const int64_t first_place = row / (depth * height) * images.objects;
    const int64_t stop = std::min(end - row * per_row, per_row) * kPiecePixels;
    Indices corner{static_cast<uint32_t>(row / height % depth),
                   static_cast<uint32_t>(row % height)};
    for (int64_t column = std::max<int64_t>(begin - row * per_row, 0) * kPiecePixels; column < stop;
         column += kPiecePixels) {
      corner[2] = column;
      Pixels pixels(images, pass, row * width + column, 1, width - column);
      for (uint32_t object = 0; pixels.has_more();) {
        const uint32_t mask = pixels.take(object);
        if (object >= images.objects) continue;
        const auto place = static_cast<uint32_t>(first_place + object);
        const auto own = pass.tally(place, {{}, kMostAxes - 1}, mask, pixels.values());
        recent.add(place, pass.widen(own, images.in_whole_image(corner)));
      }
    }
  }
  recent.flush();
}

}  // namespace

void TallyObjects::run(const ThreadPool& pool) const {
  const int64_t rows = images.count * images.extents[0] * images.extents[1];
  const int64_t pieces = rows * ceil_div<int64_t>(images.extents[2], kPiecePixels);
  with_pass([&](const auto& pass, const auto& tallies) {
    std::fill_n(tallies.sums, tallies.places, std::remove_pointer_t<decltype(tallies.sums)>{});
    std::fill_n(tallies.maxima, tallies.places, std::remove_pointer_t<decltype(tallies.maxima)>{});
    cpu::parallel_for(pool, pieces, cpu::kTaskBytes / kPiecePixels,
                      [&](int64_t begin, int64_t end) {
                        cpu::vectorized([&] { tally_pieces(images, pass, tallies, begin, end); });
                      });
  });
}

void FinishObjects::run(const ThreadPool& pool) const { cpu::answer_each(*this, places, pool, 64); }

}  // namespace gpuops::segment
