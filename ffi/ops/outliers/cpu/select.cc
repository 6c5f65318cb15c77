// Two passes: the first leaves a bit for each element and a count for each chunk, which tell the
// second where each chunk's part of the list starts.
#include "ops/outliers/select.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "ops/outliers/cpu/tester.h"
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops {
namespace {

constexpr int64_t kWordBits = 64;
constexpr int64_t kBatch = 512;
constexpr int64_t kBlock = cpu::Tiling::kLargest;
constexpr int64_t kChunk = 16 * kBlock;

uint64_t to_word(const uint8_t* flags) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kGatherLowBits = 0x0102040810204080;
  uint64_t eights[8];
  std::memcpy(eights, flags, sizeof(eights));
  if (std::accumulate(eights, eights + 8, uint64_t{0}, std::bit_or<>()) == 0) return 0;
  uint64_t word = 0;
  for (int i = 0; i < 8; ++i) word |= eights[i] * kGatherLowBits >> 56 << 8 * i;
  return word;
}

// The flags of the flat loop from some element on, in pieces that need not be tiles.
class FlagStream {
 public:
  FlagStream(const cpu::TiledPredicate& predicate, const Padding& padding, int64_t start)
      : tiling_(predicate.tiling),
        tester_(predicate, padding),
        next_tile_(tiling_.index_at(start)),
        begin_(start - tiling_[next_tile_].start) {}

  // Up to kBlock of them. A word's worth may be read beyond.
  const uint8_t* take(int64_t count) {
    if (begin_ + count > end_ && begin_ <= end_) {
      std::memmove(flags_, flags_ + begin_, end_ - begin_);
      end_ -= std::exchange(begin_, 0);
    }
    while (begin_ + count > end_) {
      const cpu::Tile tile = tiling_[next_tile_++];
      tester_.test(tile, flags_ + end_);
      end_ += tile.size;
    }
    return flags_ + std::exchange(begin_, begin_ + count);
  }

 private:
  alignas(64) uint8_t flags_[3 * kBlock + kWordBits] = {};
  const cpu::Tiling& tiling_;
  cpu::Tester tester_;
  int64_t next_tile_;
  int64_t begin_;
  int64_t end_ = 0;
};

template <class Bits>
class Selection {
 public:
  explicit Selection(const Select& op)
      : predicate_(op.call, cpu::TiledPredicate::Order::kFlat),
        x_(op.call.operand("x"), op.call.loop()),
        padding_(op.padding),
        listing_(op.listing),
        chunks_per_panel_(ceil_div(listing_.panel_length, kChunk)),
        words_per_panel_(ceil_div(listing_.panel_length, kWordBits)),
        words_(std::make_unique_for_overwrite<uint64_t[]>(listing_.panels * words_per_panel_)),
        hits_before_(listing_.panels * chunks_per_panel_ + 1) {}

  void run(const ThreadPool& pool) {
    const int64_t chunk_count = listing_.panels * chunks_per_panel_;
    const int64_t grain =
        cpu::kTaskBytes / (std::clamp<int64_t>(listing_.panel_length, 1, kChunk) * sizeof(Bits));
    cpu::parallel_for(pool, chunk_count, grain, [&](int64_t first, int64_t last) {
      FlagStream stream(predicate_, padding_, locate(first).start);
      for (int64_t chunk = first; chunk < last; ++chunk) mark(stream, chunk);
    });
    std::partial_sum(hits_before_.begin(), hits_before_.end(), hits_before_.begin());
    cpu::parallel_for(pool, chunk_count, grain, [&](int64_t first, int64_t last) {
      for (int64_t chunk = first; chunk < last; ++chunk) list(chunk);
    });
    for (int64_t panel = 0; panel < listing_.panels; ++panel) finish(panel);
  }

 private:
  struct Chunk {
    int64_t panel;
    int64_t start;
    int64_t length;
    uint64_t* words;
  };

  Chunk locate(int64_t chunk) const {
    const int64_t panel = chunk / chunks_per_panel_;
    const int64_t offset = chunk % chunks_per_panel_ * kChunk;
    return {panel, panel * listing_.panel_length + offset,
            std::min(kChunk, listing_.panel_length - offset),
            words_.get() + panel * words_per_panel_ + offset / kWordBits};
  }

  void mark(FlagStream& stream, int64_t index) {
    const Chunk chunk = locate(index);
    int64_t hits = 0;
    for (int64_t done = 0; done < chunk.length; done += kBlock) {
      const int64_t length = std::min(kBlock, chunk.length - done);
      const uint8_t* flags = stream.take(length);
      cpu::vectorized([&] {
        for (int64_t i = 0; i < length; i += kWordBits) {
          const uint64_t own = ~uint64_t{0} >> std::max<int64_t>(i + kWordBits - length, 0);
          hits += std::popcount(chunk.words[(done + i) / kWordBits] = to_word(flags + i) & own);
        }
      });
    }
    hits_before_[index + 1] = hits;
  }

  void list(int64_t index) const {
    const Chunk chunk = locate(index);
    int64_t rank = hits_before_[index] - hits_before_[chunk.panel * chunks_per_panel_];
    const int64_t end =
        std::min(listing_.capacity, rank + hits_before_[index + 1] - hits_before_[index]);
    int64_t indices[kBatch + kWordBits];
    cpu::vectorized([&] {
      for (int64_t word = 0; rank < end;) {
        const int64_t wanted = end - rank;
        int64_t count = 0;
        for (; count < std::min(kBatch, wanted); ++word) {
          for (uint64_t bits = chunk.words[word]; bits != 0; bits &= bits - 1) {
            indices[count++] = chunk.start + word * kWordBits + std::countr_zero(bits);
          }
        }
        const int64_t first_slot = chunk.panel * listing_.capacity + rank;
        listing_.write<Bits>(x_, indices, first_slot, [=](auto body) {
          for (int i = 0; i < std::min(count, wanted); ++i) body(i, i);
        });
        rank += count;
      }
    });
  }

  void finish(int64_t panel) const {
    const int64_t count =
        hits_before_[(panel + 1) * chunks_per_panel_] - hits_before_[panel * chunks_per_panel_];
    listing_.counts.store(panel, count);
    for (int64_t rank = count; rank < listing_.capacity; ++rank) {
      listing_.pad<Bits>(panel * listing_.capacity + rank);
    }
  }

  cpu::TiledPredicate predicate_;
  Operand x_;
  const Padding& padding_;
  const Listing& listing_;
  int64_t chunks_per_panel_;
  int64_t words_per_panel_;
  std::unique_ptr<uint64_t[]> words_;
  std::vector<int64_t> hits_before_;
};

}  // namespace

void Select::run(const ThreadPool& pool) const {
  with_width(call.operand("x").type, [&]<class Bits>(Bits) { Selection<Bits>(*this).run(pool); });
}

}  // namespace gpuops
