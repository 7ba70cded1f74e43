# Rebuilds zoo:cem_small in place.
data: {task: cem, datatype: valid}
systems:
  CEM:
    release: ../parlai_cem/storage/shipped/cem_small.safetensors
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
      emotion_probes: true
      face_scale: log
      face_counts: corpus
      face_weight: 8
      emotion_weight: 0.7
      dropout: 0.15
      weight_decay: 0.1
      dict_minfreq: 3
      dict_include_valid: false
      dict_include_test: false
      learningrate: 0.002
      encoder_lr_scale: 0.3
      num_epochs: 9
      validation_every_n_epochs: 3
      precision: bfloat16
