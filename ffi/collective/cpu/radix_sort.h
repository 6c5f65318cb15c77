#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace gpuops::cpu {

// Sorts by the lowest kBytes of `key_of(entry)`, and keeps ties in order. Returns which of
// `entries` and `spare` then has them.
template <int kBytes, class Entry, class KeyOf>
Entry* radix_sort(Entry* entries, Entry* spare, size_t count, KeyOf key_of) {
  std::array<size_t, 256> starts[kBytes] = {};
  for (size_t i = 0; i < count; ++i) {
    const auto key = key_of(entries[i]);
    for (int byte = 0; byte < kBytes; ++byte) ++starts[byte][key >> 8 * byte & 255];
  }
  for (int byte = 0; byte < kBytes && count > 0; ++byte) {
    std::array<size_t, 256>& own = starts[byte];
    const auto digit = [&](const Entry& entry) { return key_of(entry) >> 8 * byte & 255; };
    if (own[digit(entries[0])] == count) continue;
    std::exclusive_scan(own.begin(), own.end(), own.begin(), size_t{0});
    for (size_t i = 0; i < count; ++i) spare[own[digit(entries[i])]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

template <class Key, class Value>
void radix_sort(std::vector<std::pair<Key, Value>>& entries,
                std::vector<std::pair<Key, Value>>& spare) {
  spare.resize(entries.size());
  const auto* sorted = radix_sort<sizeof(Key)>(entries.data(), spare.data(), entries.size(),
                                               [](const auto& entry) { return entry.first; });
  if (sorted != entries.data()) entries.swap(spare);
}

}  // namespace gpuops::cpu
