// One created model: what stands behind the C interface.
#pragma once

#include "context.h"
#include "interface.h"
#include "turn.h"

namespace NN2CODE_NAMESPACE {

constexpr int64_t kOpen = -1;

struct Port {
  const char* name;
  DType dtype;
  int rank;
  int64_t shape[kMaxRank];
  int strided_axes = 0;  // the leading axes of an input that may keep the caller's strides; see `strides_of`
};

// A dump records the inputs, and so needs them dense.
#ifdef NN2CODE_DUMP
#define NN2CODE_STRIDED(axes) 0
#else
#define NN2CODE_STRIDED(axes) axes
#endif

// `run` finds the states after the inputs, and leaves their new values after the outputs.
struct Signature {
  void (*run)(Context& cx, const Tensor* inputs, Tensor* outputs);
  const Port* inputs;
  int input_count;
  const Port* outputs;
  int output_count;
};

// Everything that conversion knows about a model.
struct Description {
  const Signature* signatures;
  int signature_count;
  WeightsId weights;
  const char* weights_name;
  const char* weights_path;   // where the file was when the model was built, or null
  int64_t tensor_bytes;       // the planned arena
  int64_t workspace_bytes;    // with one thread
  int64_t thread_bytes;       // for each further one
  const int64_t* slot_bytes;  // 0 where the size is open
  int slot_count;
  int state_count;  // state i is kept in slots 2 * i and 2 * i + 1
  void (*initial_states)(Context& cx, Tensor* states);
  // A decoder's first input goes through this many tokens at a time, and its states only grow along their first axis.
  int64_t chunk = 0;
  int64_t context = 0;  // the most tokens that they hold, if that is limited
  Accelerator* accelerator = nullptr;
  const bool* is_device_slot = nullptr;  // with an accelerator, for each slot
};

// A caller's tensor, which has the type and sizes of `dense`.
Strided as_given(const Tensor& dense, const nn2code_tensor& given);

class Instance : public Context {
 public:
  // These give 0 for success, and else leave a message in `last_failure`.
  static int create(const Description& model, const nn2code_options* options, Instance** created);
  static int run(Instance* self, int32_t signature, const nn2code_tensor* inputs, nn2code_tensor* outputs);
  static void reset(Instance* self);
  static void observe(Instance* self, nn2code_observer observer, void* user);
  static void lend(Instance* self, int32_t output, void* memory, size_t bytes);
  static void destroy(Instance* self);
  // The strides with which an input of this run must be read, or null if it is dense.
  static const int64_t* strides_of(const Context& cx, int input) {
    return static_cast<const Instance&>(cx).edges_[input].strides;
  }
  // Where an output is computed: in memory that was lent or, unless the run may yet fail, in the caller's tensor, if
  // either will do, and else in the model's `own`.
  static Tensor result(const Context& cx, int output, bool is_certain, Tensor own) {
    const Edge& edge = static_cast<const Instance&>(cx).edges_[output];
    if (edge.offered && is_certain) {
      own.data = edge.offered;
    } else if (edge.lent && own.bytes() <= edge.lent_bytes) {
      own.data = edge.lent;
    }
    return own;
  }

 private:
  struct Edge {
    // For an input that cannot be read in place. A small one takes nothing more of the caller's arena.
    Block staging;
    alignas(int64_t) char small_staging[kCacheLine];
    const int64_t* strides;
    char *offered, *lent;
    int64_t lent_bytes;
    void* view;  // what an output was last filled in with
    int64_t shape[kMaxRank];
  };

  Instance(const Description& model, const Memory& memory, const Block& home);
  ~Instance();
  template <class T>
  T* make_table(int count);
  void set_up(const nn2code_options& options);
  void run(int32_t signature, const nn2code_tensor* inputs, nn2code_tensor* outputs);
  void run_once(const Signature& signature, const nn2code_tensor* inputs, const nn2code_tensor* first,
                nn2code_tensor* outputs);
  void run_in_chunks(const Signature& signature, const nn2code_tensor* inputs, nn2code_tensor* outputs);
  bool owns(const void* address) const;
  Tensor accept(const Port& port, const nn2code_tensor& given, Edge& edge);
  char* offer(const Signature& signature, const nn2code_tensor* outputs, int index) const;
  void deliver(const Tensor& result, nn2code_tensor& wanted, Edge& edge);

  const Description& model_;
  Block home_;  // this object and its tables
  char* next_table_;
  Flag is_running_, wants_reset_;
  int edge_count_ = 0;
  Edge* edges_ = nullptr;
  Tensor* inputs_ = nullptr;
  Tensor* outputs_ = nullptr;
  Tensor* states_ = nullptr;
  int64_t* lengths_ = nullptr;  // of the states before a run in chunks
  bool is_unfinished_ = false;  // whether that run failed after it had changed them
};

}  // namespace NN2CODE_NAMESPACE
