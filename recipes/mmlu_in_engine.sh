#!/usr/bin/env bash
# Usage: mmlu_in_engine.sh MODEL_FOLDER
#
# Scores a model on 5-shot MMLU in TensorRT-LLM, or else in vLLM through lm-evaluation-harness, and
# ends with the result as JSON. With neither installed it exits with 77, which skips the task.
set -euo pipefail

model=$1

installed() {
    command -v "$1" >/dev/null
}

skip() {
    echo "$1" >&2
    exit 77
}

printed=$(mktemp)
trap 'rm -f "$printed"' EXIT

if installed trtllm-eval; then
    engine=TensorRT-LLM
    trtllm-eval --model "$model" mmlu 2>&1 | tee "$printed"
    # ... MMLU weighted average accuracy: 68.20 (14042)
    accuracy=$(sed -En 's/.*MMLU weighted average accuracy: ([0-9.]+).*/\1e-2/p' "$printed")
elif installed vllm; then
    installed lm_eval || skip "vLLM is installed, but not lm_eval, which would drive it"
    engine=vLLM
    # From inside the folder, since model_args cannot hold a path with a comma.
    (cd "$model" && lm_eval --model vllm --model_args pretrained=. --tasks mmlu --num_fewshot 5 \
        --batch_size auto) 2>&1 | tee "$printed"
    # |mmlu | 2|none | |acc |↑ |0.6820|± |0.0037|
    accuracy=$(awk -F' *[|] *' '$2 == "mmlu" && $6 == "acc" { print $8 }' "$printed")
else
    skip "neither TensorRT-LLM (trtllm-eval) nor vLLM (vllm) is installed"
fi

if [[ -z $accuracy ]]; then
    echo "$engine printed no MMLU accuracy" >&2
    exit 1
fi
printf '\n{"engine": "%s", "accuracy": %s}\n' "$engine" "$(tail -n 1 <<<"$accuracy")"
