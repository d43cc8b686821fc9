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
  # A file is validated against one extension at a time, so this one must know every table that a file refers to.
  - namespace: ndx-structured-behavior
    neurodata_types: [StatesTable, StateTypesTable, TaskArgumentsTable]
  - source: ndx-curriculum.extensions.yaml
