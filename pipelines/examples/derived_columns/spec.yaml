# Columns of your own, which ship inside the model: will a flight that has just left land late? Run make_data.py first.
name: flights
data:
  train: flights.csv
label: late
transform: features.py:derive
features:
  arrival: {kind: ignore} # The function reads it, and the model learns only from what the function makes of it.
evaluate:
  slices: [origin, scheduled_minutes]
