# GRPO on two-digit addition, which a small model learns in minutes on a laptop. The score is its
# sampled accuracy on sums that it never trains on, before and after.
#
#   pare run recipes/grpo_sums.yaml [fp8=e4m3 rollout=fp8] [steps=N]

job_name: grpo_sums
pipeline:
  global_vars:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    steps: 40
    fp8:          # e4m3 or hybrid, to train in FP8
    rollout:      # fp8 or nvfp4, to sample in it

  sums:
    script: sums.sh
    args: [<<sums.output>>]
    output: <<run_dir>>/sums

  grpo:
    command: grpo
    model: <<global_vars.model>>
    data: <<sums.output>>/train.jsonl
    reward: math
    steps: <<global_vars.steps>>
    batch_size: 4
    group_size: 8
    max_tokens: 24
    lr: 1e-5
    schedule: cosine
    kl_penalty: 0
    fp8: <<global_vars.fp8>>
    rollout: <<global_vars.rollout>>
    # The unseen sums are only scored: they choose no step.
    eval_data: <<sums.output>>/unseen.jsonl
    eval_samples: 267
    eval_every: <<global_vars.steps>>
    keep: last
