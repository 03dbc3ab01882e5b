# Quantization-aware training: quantize, then fine-tune on your text through the rounding.
#
#   pare run recipes/qat.yaml data=FILE [model=...] [samples=N]

job_name: qat
pipeline:
  global_vars:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    qformat: nvfp4
    data:         # text or chats to calibrate and train on; required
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

  train:
    command: train
    model: <<quantize.output>>
    data: <<global_vars.data>>
    samples: <<global_vars.samples>>
    seq_length: <<global_vars.seq_length>>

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
