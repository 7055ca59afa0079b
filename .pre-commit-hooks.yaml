- id: imagebuild-check
  name: imagebuild check
  description: "Checks Ray manifests against an image's lock. Name the image in args: [--name, NAME]."
  entry: imagebuild check --skip-unrelated
  language: python
  files: \.(ya?ml|json)$
  exclude: ^lockfiles/|(^|/)templates/
  require_serial: true

- id: imagebuild-lock-check
  name: imagebuild lock --check
  description: Fails when a spec has changed and its lock has not.
  entry: imagebuild lock --check --all
  language: python
  # A spec can name requirements files anywhere in the repository.
  always_run: true
  pass_filenames: false
