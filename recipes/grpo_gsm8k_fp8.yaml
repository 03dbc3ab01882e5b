# recipes/grpo_gsm8k.yaml with FP8 training and FP8 rollouts. Both are blockwise, so the sampler is
# the trainer's policy to the bit. On a CPU this shows what FP8 does to learning, and saves no time.
#
#   pare run recipes/grpo_gsm8k_fp8.yaml [model=...] [data=train.jsonl] [steps=N]

job_name: grpo_gsm8k_fp8
pipeline:
  global_vars:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    data: openai/gsm8k:main
    steps: 100
    max_tokens: 256
    eval_samples: 128

  grpo:
    command: grpo
    model: <<global_vars.model>>
    data: <<global_vars.data>>
    prompt_template: '{} Work through it step by step, and put the final answer in \boxed{}.'
    reward: math
    steps: <<global_vars.steps>>
    batch_size: 8
    group_size: 8
    max_tokens: <<global_vars.max_tokens>>
    eval_samples: <<global_vars.eval_samples>>
    rollout: fp8
    fp8_cfg:
      enabled: true
      fp8: e4m3
      fp8_recipe: blockwise
      fp8_param: true
