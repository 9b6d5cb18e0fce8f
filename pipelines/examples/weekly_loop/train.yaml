# Run every week, unchanged. docs/weekly-loop.md takes it through four weeks of real flights.
name: late flights
data:
  train: train.csv
  id: flight_id
  split: {time: time_hour}
label: late
decision: {maximize: f1}
validation:
  baseline: models
evaluate:
  champion: models
push:
  to: models
