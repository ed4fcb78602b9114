- id: pipeproof-gate
  name: pipeproof gate
  description: Check the claims in specs/ against the baseline, leaving out those that execute.
  # A schedule may depend on any file, so the hook always runs; the cache keeps that quick.
  entry: pipeproof gate --no-runs
  language: python
  pass_filenames: false
  always_run: true
