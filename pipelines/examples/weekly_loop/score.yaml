# Check next week's flights against what the newest model trained on, and score them.
name: flight scores
predict:
  model: models
  data: upcoming.csv
  out: scores.csv
  keep: [flight_id]
