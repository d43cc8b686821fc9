namespaces:
- name: ndx-curriculum
  version: 0.1.0
  doc: Trial structure, training curricula, priors, network models and analysis results.
  author:
  - The trialwise developers
  contact:
  - The trialwise issue tracker
  schema:
  - namespace: core
  - source: ndx-curriculum.extensions.yaml
