#pragma once

#include "gradfuse/Runtime.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lm {

/// How many bytes each step predicts, and in sequences of what length. A model
/// with a context of a fixed length has one label for each context instead.
struct Batch {
  int64_t tokens, length;
};

/// A model with its weights and the state of AdamW, on any device.
class Trainer {
public:
  /// Compiles the two programs, and draws the first weights.
  Trainer(const gradfuse::Device &device, const std::string &modelPath,
          const std::string &optimizerPath, Batch batch);

  /// Takes a step on a batch from `text`, and gives the loss before it. The
  /// batch depends on the step's number alone, so a run can be resumed.
  float train(std::string_view text);

  void save(const std::string &path) const;
  void resume(const std::string &path);

  int64_t stepsTaken() const { return step; }
  int64_t weightCount() const;

private:
  struct Parameter {
    std::string name;
    gradfuse::Tensor weight, gradient;
    gradfuse::Tensor first, second; ///< AdamW's moments.
  };

  void allocateBatch(const gradfuse::Dims &contextShape, Batch batch);
  void uploadBatch(std::string_view text);
  void update();
  /// What a checkpoint holds besides the step.
  gradfuse::NamedTensors state() const;

  gradfuse::Device device;
  gradfuse::Executable model, adamW;
  std::vector<Parameter> parameters;
  gradfuse::Tensor contexts, labels, loss, stepNumber, rate;
  /// The tensors above, as the model's calls take them.
  gradfuse::NamedTensors inputs, gradients;
  int64_t step = 0;
};

} // namespace lm
