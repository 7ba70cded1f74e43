# The Coral paper's Table 1, with its hyperparameters. Each run takes many hours on a CPU.
# openai-community/gpt2 has DialoGPT-small's architecture and tokenizer, and can stand in for it.
data: {task: cem, datatype: test}
train:
  model: coral
  base_model: microsoft/DialoGPT-small
  lora_rank: 0
  emotion_head: false
  whole_conversations: false
  optimizer: adam
  betas: [0.9, 0.999]
  adam_eps: 1.0e-8
  learningrate: 5.0e-5
  warmup_updates: 0
  batchsize: 4
  num_epochs: 3
  validation_every_n_epochs: 1
systems:
  Vanilla GTD: {options: {model: coral, base_model: microsoft/DialoGPT-small}}
  CW-2 small: {train: {context_window: 2}}
  CW-4 small: {train: {context_window: 4}}
  CW-6 small: {train: {context_window: 6}}
  CW-6 large: {train: {context_window: 6, base_model: microsoft/DialoGPT-medium}}
