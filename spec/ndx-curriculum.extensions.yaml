datasets:
- neurodata_type_def: NamedArray
  neurodata_type_inc: NWBData
  doc: A numeric array with named axes, such as a weight matrix or a part of a result.
  dtype: numeric
  dims: [[a], [a, b], [a, b, c], [a, b, c, d]]
  shape: [[null], [null, null], [null, null, null], [null, null, null, null]]
  attributes:
  - {name: axes, dtype: text, doc: "The names of the axes in order, separated by commas."}
  - {name: coordinates, dtype: text, required: false, doc: "The values along each axis, as a JSON object."}
  - {name: unit, dtype: text, required: false, doc: The unit of the values.}

groups:
- neurodata_type_def: TaskDefinition
  neurodata_type_inc: LabMetaData
  name: task_definition
  doc: The structure of the task's trials.
  attributes:
  - {name: task_name, dtype: text, doc: The name of the task.}
  datasets:
  - {name: definition, dtype: text, doc: "The whole task file, with its block rules and curricula, as JSON."}
  groups:
  - name: trial_types
    neurodata_type_inc: DynamicTable
    doc: One row per trial type, with its correct choice and its response window.
  - name: stimuli
    neurodata_type_inc: DynamicTable
    quantity: '?'
    doc: One row per timed stimulus of each trial type, in seconds from the trial's start.

- neurodata_type_def: TaskTrials
  neurodata_type_inc: TimeIntervals
  default_name: trials
  doc: Trials with columns that mean the same in every lab. Empty text and NaN mean unknown.
  attributes:
  - {name: task_name, dtype: text, required: false, doc: The name of the task.}
  datasets:
  - {name: trial_type, neurodata_type_inc: VectorData, dtype: text, quantity: '?', doc: The kind of trial.}
  - {name: stimulus, neurodata_type_inc: VectorData, quantity: '?', doc: "The stimulus, as a label or a signed strength."}
  - {name: choice, neurodata_type_inc: VectorData, dtype: text, quantity: '?', doc: "What the subject reported; 'none' for no response."}
  - {name: outcome, neurodata_type_inc: VectorData, dtype: text, quantity: '?', doc: How the trial ended.}
  - {name: rewarded, neurodata_type_inc: VectorData, dtype: bool, quantity: '?', doc: Whether a reward was given.}
  - {name: block, neurodata_type_inc: VectorData, dtype: int, quantity: '?', doc: The number of the trial's block.}
  - {name: prior, neurodata_type_inc: VectorData, dtype: float, quantity: '?', doc: The prior probability that the task imposed.}
  - {name: stage, neurodata_type_inc: VectorData, dtype: text, quantity: '?', doc: The stage of training.}

- neurodata_type_def: Curriculum
  neurodata_type_inc: LabMetaData
  name: curriculum
  doc: The stages of training, this session's place in them, and the subject's history so far.
  attributes:
  - {name: curriculum_name, dtype: text, doc: The name of the curriculum.}
  - {name: stage, dtype: text, required: false, doc: The stage in which the session ended. Absent if unknown.}
  - name: stage_source
    dtype: text
    doc: "'stated' by the user, 'logged' by the rig, 'inferred' from the trials and the rules, or 'unknown'."
  - {name: status, dtype: text, required: false, doc: The last of the task's milestones that the subject has reached.}
  - {name: session_number, dtype: int, required: false, doc: "The session's place among the subject's sessions, from 1."}
  groups:
  - name: stages
    neurodata_type_inc: DynamicTable
    quantity: '?'
    doc: The stages in order, with their trial types and advancement rules.
  - name: history
    neurodata_type_inc: DynamicTable
    quantity: '?'
    doc: One row per session of the subject, up to and including this one; at most the last 500.

- neurodata_type_def: PriorEstimate
  neurodata_type_inc: DynamicTable
  doc: The prior that one model infers for each trial.
  attributes:
  - {name: model, dtype: text, doc: The name of the model.}
  - {name: parameters, dtype: text, doc: "The model's parameters, as a JSON object."}
  - {name: fit, dtype: text, required: false, doc: "Measures of the fit, such as nll, as a JSON object."}
  datasets:
  - {name: trial, neurodata_type_inc: DynamicTableRegion, doc: The row of the trials table.}
  - {name: prior, neurodata_type_inc: VectorData, dtype: float, doc: The probability that the subject is inferred to expect.}

- neurodata_type_def: NetworkModel
  neurodata_type_inc: LabMetaData
  name: network
  doc: An artificial network or another model. Its presence marks the session as simulated.
  attributes:
  - {name: architecture, dtype: text, doc: The kind of network.}
  - {name: hyperparameters, dtype: text, doc: "The settings of the network and its training, as a JSON object."}
  - {name: seed, dtype: int, required: false, doc: The seed of the training run.}
  datasets:
  - {neurodata_type_inc: NamedArray, quantity: '*', doc: The weights.}
  groups:
  - {name: model_units, neurodata_type_inc: DynamicTable, quantity: '?', doc: One row per unit of the network.}
  - {name: training_history, neurodata_type_inc: DynamicTable, quantity: '?', doc: One row per evaluation during training.}

- neurodata_type_def: RateSeries
  neurodata_type_inc: TimeSeries
  doc: The activity of units as rates. A sample holds from its time for sample_duration seconds.
  attributes:
  - name: sample_duration
    dtype: float64
    required: false
    doc: The seconds that one sample covers. The default is 1 / rate, or the median step of the timestamps.
  datasets:
  - {name: data, dtype: numeric, dims: [num_times, num_units], shape: [null, null], doc: The rates.}
  - {name: units, neurodata_type_inc: DynamicTableRegion, doc: The rows that describe the columns of data.}

- neurodata_type_def: AnalysisResult
  neurodata_type_inc: NWBDataInterface
  doc: The result of an analysis, with what made it.
  attributes:
  - {name: analysis, dtype: text, doc: The name of the analysis.}
  - {name: parameters, dtype: text, doc: "Every option of the call, as a JSON object."}
  - {name: software_version, dtype: text, doc: The program and its version.}
  - name: layout
    dtype: text
    required: false
    doc: As JSON, its figure, its columns of conditions, and a digest of the sessions if any part is over them all.
  - {name: uses_units, dtype: bool, required: false, doc: True if it depends on the units.}
  - {name: stale, dtype: bool, required: false, doc: True if the units that it was made from have been replaced.}
  datasets:
  - {neurodata_type_inc: NamedArray, quantity: '*', doc: The result's arrays.}
  groups:
  - {name: table, neurodata_type_inc: DynamicTable, doc: The result's tidy table.}
  - {neurodata_type_inc: DynamicTable, quantity: '*', doc: Its further tables. One named per_trial has a row per trial.}

- neurodata_type_def: Provenance
  neurodata_type_inc: LabMetaData
  name: provenance
  doc: Where the session came from, how its clocks were aligned, and what its sources do not record.
  attributes:
  - name: start_time_precision
    dtype: text
    doc: "'time' if session_start_time was recorded, 'date' if only its day was, 'unknown' if it is a placeholder."
  - {name: ordinal_times, dtype: bool, doc: "True if the log has no clock, so that trial i merely spans i to i + 0.5."}
  - {name: raw_identifier, dtype: text, required: false, doc: The identifier of the sibling file that holds the raw traces.}
  - {name: sequence, dtype: float64, required: false, doc: "Orders the subject's sessions where dates and ages do not."}
  - {name: duplicate_of, dtype: text, required: false, doc: The id of another session of the subject with the same trials.}
  - name: fingerprint
    dtype: text
    required: false
    doc: Digests of where the sources lay, of their data and of the metadata, separated by colons.
  - {name: inclusion, dtype: text, required: false, doc: The rule that set which units are included.}
  - {name: amended, dtype: bool, required: false, doc: True if the file was corrected or added to after conversion.}
  datasets:
  - {name: remarks, dtype: text, dims: [num_remarks], shape: [null], quantity: '?', doc: What was irregular in the sources.}
  - {name: subject_fields, dtype: text, quantity: '?', doc: "Facts about the subject that NWB has no field for, as a JSON object."}
  groups:
  - {name: sources, neurodata_type_inc: DynamicTable, quantity: '?', doc: The name and format of each source.}
  - name: streams
    neurodata_type_inc: DynamicTable
    quantity: '?'
    doc: One row per recorded binary file, with its device, rate, first sample and length.
  - name: clocks
    neurodata_type_inc: DynamicTable
    quantity: '?'
    doc: One row per device, where session time = offset + (1 + drift_ppm / 1e6) * device time.
