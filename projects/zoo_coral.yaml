# Rebuilds zoo:coral in place.
data: {task: cem, datatype: valid, eval_conversations: 150}
options: {precision: bfloat16, skip_generation: true}
systems:
  Coral:
    release: ../parlai_cem/storage/shipped/coral.safetensors
    train:
      model: coral
      face_weight: 1.5
      emotion_weight: 0.4
      max_train_steps: 1100
      validation_every_n_epochs: 1
      validation_max_exs: 64
