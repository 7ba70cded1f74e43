# Rebuilds zoo:cem in place.
data: {task: cem, datatype: valid}
systems:
  CEM:
    release: ../zoo/cem/model.safetensors
    train:
      model: cem
      embedding_size: 256
      n_heads: 4
      attention_size: 128
      ffn: linear
      ffn_size: 512
      n_decoder_layers: 3
      tie_embeddings: true
      copy_words: true
      pretrained_context: true
      dropout: 0.1
      dict_minfreq: 3
      dict_include_valid: false
      dict_include_test: false
      learningrate: 0.002
      encoder_lr_scale: 0.3
      num_epochs: 4
      validation_max_exs: 1500
