# Both sides at once: at equal Gini among the item groups, how well is the worst quartile of users served?
model: BPR
dataset: [ml-100k, steam-small, amazon-beauty]
valid_metric: NDCG@10
metrics: [NDCG, Hit, NDCG_worst, NDCG_each_worst, GroupGini, C_KL]
epochs: 400
stopping_step: 5
fast: true
fair:
  seeds: [2020, 2021, 2022]
  target: equal
  user_groups: {activity: 4}
  frontier: [NDCG_worst, GroupGini]
  table: [NDCG, NDCG_worst, NDCG_each_worst, GroupGini]
  cost_curve: []
  rerank: [optimal, pct, welf, cpfair, tfrom, regexp, boosting, p_mmf, fairrec, fa_ir, det_const_sort]
  names: {welf: Welf, cpfair: CPFair, pct: PCT, tfrom: TFROM, regexp: RegExp, p_mmf: P-MMF, fairrec: FairRec,
          fa_ir: FA*IR, det_const_sort: DetConstSort}
  # The two-sided baselines are swept at each of these, and validation picks the best at every level of Gini.
  welf: {user_alpha: [1, 0, -2]}
  cpfair: {user_weight: [0, 0.1, 1]}
  backbone:
    - dataset: ml-100k
      set: {learning_rate: 0.002, train_batch_size: 4096, eval_step: 5, weight_decay: 1e-5}
    - dataset: steam-small
      set: {learning_rate: 0.005, train_batch_size: 8192, eval_step: 5, weight_decay: 1e-5}
    - dataset: amazon-beauty
      set: {learning_rate: 0.01, train_batch_size: 16384, eval_step: 10, weight_decay: 2e-6}
  datasets:
    ml-100k: {item_groups: {tail: 0.8}}
    steam-small: {item_groups: {field: publisher}}
    amazon-beauty: {item_groups: {field: category}}
