# zoo:cem_small beside itself with other turns' inferences, and beside two of ParlAI's own agents.
data: {task: cem, datatype: test}
systems:
  zoo:cem_small: {options: {model_file: "zoo:cem_small"}}
  Shuffled inferences: {options: {model_file: "zoo:cem_small", shuffle_commonsense: true}}
  ir_baseline: {options: {model: ir_baseline}}
  transformer/generator:
    options: {batchsize: 64, label_truncate: 128}
    train:
      model: transformer/generator
      n_layers: 1
      embedding_size: 300
      ffn_size: 300
      n_heads: 2
      variant: prelayernorm
      dict_lower: true
      dict_minfreq: 3
      truncate: 256
      batchsize: 32
      optimizer: adam
      learningrate: 0.001
      num_epochs: 1
      skip_generation: true
      seed: 42
