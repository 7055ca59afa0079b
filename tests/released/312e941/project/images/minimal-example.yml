# Python and Ray come from the spec.
channels:
  - conda-forge
dependencies:
  - pip:
      - humanize
variables:
  APP_MODE: serve
