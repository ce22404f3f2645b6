// One created model on a GPU: the host's `Instance`, with its inputs, outputs and states in the device's memory.
#pragma once

#include "../runtime/instance.h"
#include "device.h"

namespace NN2CODE_NAMESPACE {
namespace gpu {

struct Settings {
  bool allows_tf32;
  int64_t tensor_bytes;  // the planned arena on the device
  const bool* is_device_slot;
  const char* kernels_digest;
};

class Session {
 public:
  static int create(const Description& model, const Settings& settings, const nn2code_options* options,
                    Session** created);
  static int run(Session* self, int32_t signature, const nn2code_tensor* inputs, nn2code_tensor* outputs);
  static int use_tuning(Session* self, const char* path);
  static void reset(Session* self) { Instance::reset(self ? self->host_ : nullptr); }
  static void observe(Session* self, nn2code_observer observer, void* user);
  static void destroy(Session* self) { delete self; }

  ~Session() { Instance::destroy(host_); }

 private:
  struct Edge {
    DeviceMemory input;
    PinnedMemory output;
    void* view = nullptr;  // what an output was last filled in with
    const int64_t* shape = nullptr;
  };

  Session(const Description& model, const Settings& settings);
  void set_up(const Settings& settings, const nn2code_options* options);
  void run(int32_t signature, const nn2code_tensor* inputs, nn2code_tensor* outputs);
  static void execute(Context& cx, const Tensor* inputs, Tensor* outputs);
  Tensor stage(const Tensor& accepted, const nn2code_tensor& given, Edge& edge);
  void deliver(const Tensor& result, const nn2code_tensor& described, nn2code_tensor& wanted, Edge& edge);

  const Description& model_;
  Description wrapped_;  // whose signatures all call `execute`
  std::vector<Signature> signatures_;
  Instance* host_ = nullptr;
  Flag is_running_;
  Device device_;
  std::vector<Edge> edges_;
  std::vector<nn2code_tensor> host_inputs_, results_;
  std::vector<Tensor> staged_;
  int32_t signature_ = 0;
  const nn2code_tensor *given_ = nullptr, *wanted_ = nullptr;
  nn2code_observer observer_ = nullptr;
  void* observer_argument_ = nullptr;
};

}  // namespace gpu
}  // namespace NN2CODE_NAMESPACE
