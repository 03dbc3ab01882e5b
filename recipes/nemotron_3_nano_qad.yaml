# Offline quantization-aware distillation of Nemotron-3-Nano to NVFP4, at the settings of Model
# Optimizer's offline_kd_qad example: 256 steps of 8 rows of 32,768 tokens. Training holds all 32
# billion weights, their gradients and AdamW's state: over 500 GB. Look at --dry-run first.
#
#   pare run recipes/nemotron_3_nano_qad.yaml data=chats.jsonl

job_name: nemotron_3_nano_qad
pipeline:
  global_vars:
    model: nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16
    data:         # long chats to calibrate and train on; unset, the model writes its own
    samples: 2048
    seq_length: 32768
    calib_size: 512
    calib_seq_length: 8192
    eval_data: <<recipe_dir>>/unseen.txt   # scored, and used for nothing else
    eval_samples: # score only so many windows of it
    eval_seq_length: 512

  quantize:
    command: quantize
    model: <<global_vars.model>>
    qformat: mamba_moe_nvfp4_conservative   # attention and Mamba stay as they are
    algorithm: max
    calib_data: <<global_vars.data>>
    calib_size: <<global_vars.calib_size>>
    seq_length: <<global_vars.calib_seq_length>>
    keep_latents: true   # training starts from the values that were rounded

  logits:
    command: logits
    model: <<global_vars.model>>
    top_k: 16
    data: <<global_vars.data>>
    samples: <<global_vars.samples>>
    seq_length: <<global_vars.seq_length>>

  train:
    command: train
    model: <<quantize.output>>
    logits: <<logits.output>>   # the cache holds the rows too
    batch_size: 8
    micro_batch_size: 1
    lr: 5e-5
    min_lr: 5e-6
    schedule: cosine
    warmup_steps: 32
    decay_steps: 64
    beta1: 0.9
    beta2: 0.95
    weight_decay: 0
    clip: 1
    recompute: true

  export:
    command: export
    model: <<train.output>>
    to: modelopt

  # The same score before training, to compare with.
  baseline:
    command: eval
    model: <<quantize.output>>
    task: ppl
    data: <<global_vars.eval_data>>
    samples: <<global_vars.eval_samples>>
    seq_length: <<global_vars.eval_seq_length>>
    against: <<global_vars.model>>

  evaluate:
    command: eval
    model: <<export.output>>
    task: ppl
    data: <<global_vars.eval_data>>
    samples: <<global_vars.eval_samples>>
    seq_length: <<global_vars.eval_seq_length>>
    against: <<global_vars.model>>

  # MMLU in TensorRT-LLM or vLLM. Where neither is installed, it says so and is skipped.
  engine:
    script: mmlu_in_engine.sh
    allow_to_fail: true   # an engine may be installed where it has no GPU
    args:
      - <<export.output>>
