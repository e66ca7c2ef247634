//===- logits.cpp - llama.cpp's logits for given tokens -------------------===//
//
//   logits MODEL LENGTH FLASH_ATTENTION < tokens > logits
//
// Reads sequences of LENGTH int32, and writes each token's logits as floats.
//
//===----------------------------------------------------------------------===//

#include <cstdio>
#include <string>
#include <vector>

#include <llama.h>

int main(int argc, char **argv) {
  if (argc != 4)
    return 2;
  int length = std::stoi(argv[2]);
  llama_backend_init();
  llama_model *model =
      llama_model_load_from_file(argv[1], llama_model_default_params());
  if (!model)
    return 1;
  llama_context_params options = llama_context_default_params();
  options.n_ctx = length;
  options.n_threads = options.n_threads_batch = 2;
  options.flash_attn_type = std::stoi(argv[3]) ? LLAMA_FLASH_ATTN_TYPE_ENABLED
                                               : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  llama_context *context = llama_init_from_model(model, options);
  if (!context)
    return 1;
  size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));

  std::vector<llama_token> tokens(length);
  std::vector<int8_t> wanted(length, 1);
  while (std::fread(tokens.data(), sizeof(llama_token), length, stdin) ==
         tokens.size()) {
    llama_memory_clear(llama_get_memory(context), /*data=*/true);
    llama_batch batch = llama_batch_get_one(tokens.data(), length);
    batch.logits = wanted.data();
    if (llama_decode(context, batch) != 0)
      return 1;
    std::fwrite(llama_get_logits(context), sizeof(float), length * vocabulary,
                stdout);
  }
  return 0;
}
