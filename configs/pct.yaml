# PCT on any model, data set or checkpoint. Set `item_groups` and `target` to your own.
fair:
  rerank: [pct]
