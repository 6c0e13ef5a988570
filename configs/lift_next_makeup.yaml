# With lift_next: half of the exposure for Makeup.
fair:
  item_groups: {field: category, contains: Makeup}
  target: equal
  rerank: [optimal]
