# Short Coral runs of one budget, scored on validation data: what do CEM's ideas and the context windows add?
data: {task: cem, datatype: valid, eval_conversations: 150}
train:
  model: coral
  max_train_steps: 64
  warmup_updates: 6
  validation_max_exs: 1
  eval_batchsize: 1
  emotion_head: false
options: {precision: bfloat16}
systems:
  Plain: {train: {}}
  Emotion head: {train: {emotion_head: true}}
  FACE: {train: {face_weight: 1.5}}
  CW-2: {train: {context_window: 2}}
  CW-4: {train: {context_window: 4}}
  CW-6: {train: {context_window: 6}}
  Commonsense prompt: {train: {commonsense_prompt: true}}
