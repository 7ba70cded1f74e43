#!/usr/bin/env bash
# Trains a listener on the corpus, and resumes if it is run again: train.sh MODEL_FILE [more options]
set -euo pipefail
mkdir -p "$(dirname "$1")"
cat "$(dirname "$0")"/corpus/*.jsonl >"$1.corpus.jsonl"
parlai train_model -m cem --base-model HuggingFaceTB/SmolLM2-1.7B-Instruct --four-bit-base true \
  --cognitive-relations xWant --compact-prompts true \
  -t cem:file --dialogue-file "$1.corpus.jsonl" --dialogue-split 0.975,0.02,0.005 \
  --batchsize 32 --learningrate 6e-4 --num-epochs 2 --validation-every-n-epochs 0.5 --validation-patience -1 \
  --skip-generation true --model-file "$@"
