dependencies:
  - pyyaml
variables:
  POINTS: "10"
