# GRPO on GSM8K's training set, in full precision. The score is the sampled accuracy on questions
# that are set aside from it. The default model solves few of them; a larger one learns more.
#
#   pare run recipes/grpo_gsm8k.yaml [model=...] [data=train.jsonl] [steps=N] [grpo.lora_rank=R]

job_name: grpo_gsm8k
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
