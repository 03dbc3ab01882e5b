# GRPO on GSM8K at the settings of NeMo-RL's FP8 recipe for Llama-3.1-8B: 64 prompts of 32 samples,
# four updates a step, and 4,096 tokens in all. Training holds about 170 GB.
#
#   pare run recipes/llama_3_1_8b_grpo_fp8.yaml [data=train.jsonl] [steps=N]
#
# For full precision, add grpo.fp8_cfg.enabled=false grpo.rollout=full.

job_name: llama_3_1_8b_grpo_fp8
pipeline:
  global_vars:
    model: meta-llama/Llama-3.1-8B-Instruct
    data: openai/gsm8k:main
    steps:        # unset, one pass over the prompts
    max_tokens: 3584
    eval_samples: 256

  grpo:
    command: grpo
    model: <<global_vars.model>>
    data: <<global_vars.data>>
    prompt_template: '{} Work through it step by step, and put the final answer in \boxed{}.'
    reward: math
    steps: <<global_vars.steps>>
    batch_size: 64
    group_size: 32
    updates: 4
    max_prompt_tokens: 512
    max_tokens: <<global_vars.max_tokens>>
    micro_batch_tokens: 4096
    recompute: true
    lr: 3e-7
    warmup_steps: 13
    weight_decay: 0.01
    eval_samples: <<global_vars.eval_samples>>
    eval_every: 10
    rollout: fp8
    importance_sampling: plain
    fp8_scales: fp32
    fp8_cfg:
      enabled: true
      fp8: e4m3
      fp8_recipe: blockwise
      fp8_param: false
