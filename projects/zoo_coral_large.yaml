# Rebuilds zoo:coral_large in place.
data: {task: cem, datatype: valid, eval_conversations: 150}
options: {precision: bfloat16, skip_generation: true}
systems:
  Coral large:
    release: ../parlai_cem/storage/shipped/coral_large.safetensors
    train:
      model: coral
      base_model: HuggingFaceTB/SmolLM2-360M-Instruct
      warmup_updates: 15
      emotion_weight: 0.12
      max_train_steps: 240
      validation_every_n_epochs: 1
      validation_max_exs: 64
