# Quantization-aware distillation from cached logits: teacher and student are never in memory
# together, and the cache serves every later change to the training.
#
#   pare run recipes/offline_kd_qad.yaml [data=FILE] [model=...] [samples=N]

job_name: offline_kd_qad
pipeline:
  global_vars:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    qformat: nvfp4
    data:         # text or chats to calibrate and train on; unset, the model writes its own
    samples:      # rows to train on
    seq_length:   # tokens in a row
    calib_size:   # rows to calibrate on
    eval_data: <<recipe_dir>>/unseen.txt   # scored, and used for nothing else
    eval_samples: # score only so many windows of it

  quantize:
    command: quantize
    model: <<global_vars.model>>
    qformat: <<global_vars.qformat>>
    calib_data: <<global_vars.data>>
    calib_size: <<global_vars.calib_size>>
    keep_latents: true   # training starts from the values that were rounded
    seq_length: <<global_vars.seq_length>>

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

  export:
    command: export
    model: <<train.output>>
    to: auto   # modelopt for NVFP4 and FP8, gguf for q4_k_m

  # The same score before training, to compare with.
  baseline:
    command: eval
    model: <<quantize.output>>
    task: ppl
    data: <<global_vars.eval_data>>
    samples: <<global_vars.eval_samples>>
    seq_length: <<global_vars.seq_length>>
    against: <<global_vars.model>>

  evaluate:
    command: eval
    model: <<export.output>>
    task: ppl
    data: <<global_vars.eval_data>>
    samples: <<global_vars.eval_samples>>
    seq_length: <<global_vars.seq_length>>
    against: <<global_vars.model>>

  # Text from the source and from the result, which the report sets side by side.
  before: &sample
    command: generate
    model: <<global_vars.model>>
    prompt: [The three primary colors are, "To boil an egg, first"]
    max_tokens: 40
    allow_to_fail: true   # it runs in one process, which may not hold a large model

  after:
    <<: *sample
    model: <<export.output>>

  # MMLU in TensorRT-LLM or vLLM. Where neither is installed, it says so and is skipped.
  engine:
    script: mmlu_in_engine.sh
    allow_to_fail: true   # an engine may be installed where it has no GPU
    args:
      - <<export.output>>
