// The tuning file: which kernel each layer chose, so that later processes need not time them.
//
// It is "NN2CODET", then entries, then a 64-bit FNV-1a hash of all that. An entry is a key and a recipe, each as a
// uint32 length and so many bytes. A key names the GPU, the versions and a layer's sizes, so one file may serve
// several machines, and an entry for another is never used.
#pragma once

#include "../runtime/config.h"

#include <map>
#include <string>
#include <vector>

namespace NN2CODE_NAMESPACE {
namespace gpu {

using Key = std::vector<int64_t>;

class Tuning {
 public:
  void set_machine(const std::string& description) { machine_ = description; }
  void set_kernels(const char* digest) { kernels_ = digest; }
  // Reads the file, unless it is missing or damaged. New choices will go there. An empty path keeps none.
  void use(const std::string& path);
  const std::string* find(const Key& key) const;
  void add(const Key& key, const std::string& recipe);
  // Replaces the file whole if there are new choices. Where it cannot, they stay in memory.
  void save();

 private:
  std::string text_of(const Key& key) const;

  std::string machine_, kernels_, path_;
  std::map<std::string, std::string> recipes_;
  bool has_news_ = false;
};

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
