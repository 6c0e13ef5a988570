# Provider fairness: every baseline from accuracy to equal exposure, on two data sets.
model: BPR
dataset: [steam-small, amazon-beauty]
valid_metric: NDCG@10
metrics: [NDCG, Hit, GroupGini, MMF, C_KL]
epochs: 400
stopping_step: 5
fast: true
fair:
  seeds: [2020, 2021, 2022]
  target: equal
  frontier: GroupGini
  table: [NDCG, GroupGini, MMF]
  train: [ips, pop_reg, fair_dual]
  rerank: [optimal, pct, boosting, tfrom, regexp, cpfair, welf, p_mmf, fairrec, fa_ir, det_const_sort]
  # Mean NDCG is compared, and the baselines have no budget for calibration.
  optimal: {cost: least_total, max_c_kl: 100}
  ips: {by: group}
  backbone:
    - dataset: steam-small
      set: {learning_rate: 0.005, train_batch_size: 8192, eval_step: 5, weight_decay: 1e-5}
    - dataset: amazon-beauty
      set: {learning_rate: 0.01, train_batch_size: 16384, eval_step: 10, weight_decay: 2e-6}
  datasets:  # a training on Beauty takes a minute, so it gets two values for each method
    steam-small:
      item_groups: {field: publisher}
      ips: {power: [0.25, 0.5, 0.75, 1, 1.5, 2]}
      fair_dual: {fairness: [1, 3, 10, 30, 100]}
    amazon-beauty:
      item_groups: {field: category}
      ips: {power: [0.5, 1]}
      pop_reg: {weight: [0.01, 0.1]}
      fair_dual: {fairness: [1, 10]}
