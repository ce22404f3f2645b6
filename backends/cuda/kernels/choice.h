// Runs a layer by the fastest of the kernels that apply: the one that the tuning file names, or else the one that wins.
#pragma once

#include "epilogue.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

template <class Problem>
struct Method {
  std::function<void(const Problem&, const Epilogue&)> run;
  std::function<std::string()> recipe;  // from which its family makes it again; never empty
};

template <class Problem>
struct Family {
  char letter;
  // All of its methods that apply or, given a recipe, that one if it still does.
  std::vector<Method<Problem>> (*methods)(const Problem&, const Epilogue&, const std::string& recipe);
};

// For a family of our own kernels: `run(variant, problem, epilogue)` for each variant that `applies`.
template <class Problem, class Applies, class Run>
std::vector<Method<Problem>> variants(int count, const std::string& recipe, Applies applies, Run run) {
  std::vector<Method<Problem>> methods;
  for (int variant = 0; variant < count; ++variant) {
    if (!applies(variant) || (!recipe.empty() && recipe != std::to_string(variant))) continue;
    methods.push_back(
        {[=](const Problem& p, const Epilogue& e) { run(variant, p, e); }, [=] { return std::to_string(variant); }});
  }
  return methods;
}

template <class Problem>
void run_fastest(Key key, std::initializer_list<Family<Problem>> families,
                 void (*last_resort)(const Problem&, const Epilogue&), const Problem& p, const Epilogue& e) {
  struct Choice : Kept {
    std::function<void(const Problem&, const Epilogue&)> run;
  };
  Device& gpu = device();
  e.describe(key);
  key.push_back(gpu.allows_tf32);
  auto choose = [&] {
    auto choice = std::make_unique<Choice>();
    const std::string* known = gpu.tuning.find(key);
    for (const Family<Problem>& family : families) {
      if (!known || known->size() < 2 || known->front() != family.letter) continue;
      for (const Method<Problem>& method : family.methods(p, e, known->substr(1))) choice->run = method.run;
    }
    if (choice->run) return choice;

    std::vector<std::pair<char, Method<Problem>>> methods;
    for (const Family<Problem>& family : families) {
      for (const Method<Problem>& method : family.methods(p, e, "")) methods.emplace_back(family.letter, method);
    }
    choice->run = last_resort;
    if (methods.empty()) return choice;
    size_t fastest = 0;
    float best = INFINITY;
    for (size_t i = 0; methods.size() > 1 && i < methods.size(); ++i) {
      const float milliseconds = gpu.tape.time([&] { methods[i].second.run(p, e); });
      if (milliseconds < best) best = milliseconds, fastest = i;
    }
    gpu.tuning.add(key, methods[fastest].first + methods[fastest].second.recipe());
    choice->run = methods[fastest].second.run;
    return choice;
  };
  gpu.kept<Choice>(key, choose).run(p, e);
}

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
