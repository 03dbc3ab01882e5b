# A Puzzle campaign for a cluster: a group of workers for each embedding width scores that width's
# variants, all at once. `prune` then solves with those scores, and `distill` trains the result.
#
#   pare run recipes/puzzle_campaign.yaml --slurm [data=FILE] [model=...] ['widths=[4096, 3584]'] \
#       [slurm_config.partition=NAME] [score.slurm_config.nodes=2] [workers=8]

job_name: puzzle_campaign
pipeline:
  global_vars:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    target_params: 75%
    widths: [100%, 90%]   # hidden sizes to try
    workers:      # ranks for each width; unset, one for each task of its allocation
    data:         # text or chats to calibrate and train on; unset, the model writes its own
    samples:      # rows to train on
    seq_length:   # tokens in a row
    calib_size:   # rows to calibrate on
    cache: <<run_dir>>/cache   # every node must see it, on a file system with locks
    eval_data: <<recipe_dir>>/unseen.txt   # scored, and used for nothing else
    eval_samples: # score only so many windows of it

  slurm_config:
    cpus_per_task: 4
    time: "04:00:00"
    requeue: true

  # `prune` finds the workers' scores only if these are the same for both.
  x-search: &search
    command: prune
    method: puzzle
    model: <<global_vars.model>>
    calib_data: <<global_vars.data>>
    calib_size: <<global_vars.calib_size>>
    seq_length: <<global_vars.seq_length>>
    cache_dir: <<global_vars.cache>>

  score:
    <<: *search
    for_each: <<global_vars.widths>>
    ranks: <<global_vars.workers>>
    widths: <<item>>
    score_only: true

  prune:
    <<: *search
    needs: [score]
    widths: <<global_vars.widths>>
    target_params: <<global_vars.target_params>>

  distill:
    command: train
    model: <<prune.output>>
    teacher: <<global_vars.model>>
    data: <<global_vars.data>>
    samples: <<global_vars.samples>>
    seq_length: <<global_vars.seq_length>>

  # The same score before training, to compare with.
  baseline: &evaluation
    command: eval
    model: <<prune.output>>
    task: ppl
    data: <<global_vars.eval_data>>
    samples: <<global_vars.eval_samples>>
    seq_length: <<global_vars.seq_length>>
    against: <<global_vars.model>>

  evaluate:
    <<: *evaluation
    model: <<distill.output>>
