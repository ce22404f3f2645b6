#include "tuning.h"

#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <string_view>

namespace NN2CODE_NAMESPACE {
namespace gpu {
namespace {

using Recipes = std::map<std::string, std::string>;

constexpr std::string_view kMagic = "NN2CODET";
constexpr size_t kMostBytes = 256 << 20;

uint64_t hash_of(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325u;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3u;
  return hash;
}

template <class Number>
void append(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

bool take(std::string_view& rest, std::string& text) {
  uint32_t length = 0;
  if (rest.size() < sizeof length) return false;
  std::memcpy(&length, rest.data(), sizeof length);
  if (rest.size() - sizeof length < length) return false;
  text = rest.substr(sizeof length, length);
  return rest.remove_prefix(sizeof length + length), true;
}

Recipes read_file(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  uint64_t hash = 0;
  if (error || size < kMagic.size() + sizeof hash || size > kMostBytes) return {};
  std::string bytes(size, 0);
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size))) return {};
  std::string_view rest(bytes.data(), size - sizeof hash);
  std::memcpy(&hash, bytes.data() + rest.size(), sizeof hash);
  if (rest.substr(0, kMagic.size()) != kMagic || hash_of(rest) != hash) return {};
  rest.remove_prefix(kMagic.size());
  Recipes recipes;
  for (std::string key; !rest.empty();) {
    if (!take(rest, key) || !take(rest, recipes[key])) return {};
  }
  return recipes;
}

}  // namespace

std::string Tuning::text_of(const Key& key) const {
  std::string text = machine_ + " " + kernels_ + "\n";
  for (const int64_t number : key) append(text, number);
  return text;
}

void Tuning::use(const std::string& path) {
  path_ = path;
  recipes_ = read_file(std::filesystem::u8path(path));
  has_news_ = false;
}

const std::string* Tuning::find(const Key& key) const {
  const auto found = recipes_.find(text_of(key));
  return found == recipes_.end() ? nullptr : &found->second;
}

void Tuning::add(const Key& key, const std::string& recipe) { recipes_[text_of(key)] = recipe, has_news_ = true; }

void Tuning::save() {
  if (!has_news_ || path_.empty()) return;
  has_news_ = false;
  const auto path = std::filesystem::u8path(path_);
  recipes_.merge(read_file(path));  // another instance may have added its own
  std::string bytes(kMagic);
  for (const auto& [key, recipe] : recipes_) {
    for (const std::string* text : {&key, &recipe}) append(bytes, static_cast<uint32_t>(text->size())), bytes += *text;
  }
  append(bytes, hash_of(bytes));
  if (bytes.size() > kMostBytes) return;

  const auto unfinished = std::filesystem::u8path(path_ + "." + std::to_string(std::random_device()()));
  std::ofstream file(unfinished, std::ios::binary);
  file.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  file.close();
  std::error_code error;
  if (file) std::filesystem::rename(unfinished, path, error);
  if (!file || error) std::filesystem::remove(unfinished, error);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
