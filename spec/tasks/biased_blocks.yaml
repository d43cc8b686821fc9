name: biased_blocks
description: >-
  The International Brain Laboratory's visual detection task. A grating appears left or right, and the subject
  turns a wheel to centre it. After training, unsignalled blocks favour one side 80 to 20.
reference: Noel et al. 2025, doi:10.1038/s41593-025-01965-8
choices: [left, right]

# The trial columns: contrast is a fraction, stimulus is that with right positive, and prior is P(left).
trial_types:
  left: {description: "The grating is on the left, even at zero contrast.", correct_choice: left}
  right: {description: "The grating is on the right, even at zero contrast.", correct_choice: right}

variables: {contrast: [1, 0.25, 0.125, 0.0625, 0]}

# A mouse's trials are self-paced, so a network gets a schematic second. The feedback tells it where the grating was.
network:
  trial_duration: 1
  recorded_trials: 3000
  trial_types:
    left:
      stimuli:
      - &start {name: go_cue, channel: start, start: 0, duration: 0.1}
      - {name: stimulus, channel: left, start: 0.2, duration: 0.3, scaled_by: contrast}
      - {name: feedback, channel: was_left, start: 0.8, duration: 0.2}
      response_window: [0.5, 0.7]
    right:
      stimuli:
      - *start
      - {name: stimulus, channel: right, start: 0.2, duration: 0.3, scaled_by: contrast}
      - {name: feedback, channel: was_right, start: 0.8, duration: 0.2}
      response_window: [0.5, 0.7]
  settings:
    {units: 64, leak: 0.3, unit_noise: 0.1, output_penalty: 0, weight_penalty: 1e-6, learning_rate: 0.001,
     window_trials: 60, steps_per_block: 4, blocks: 2000}

block: &blocks
  kind: biased
  trials: [left, right]
  unbiased_trials: 90
  priors: [0.2, 0.8]
  length_scale: 60
  length_range: [20, 100]

curricula:
  standard:
  - &phase
    name: phase_1
    share: 0.05
    description: Contrasts of 100% and 50%.
    block: {kind: random, trials: [left, right]}
    values: {contrast: [1, 0.5]}
    ends_within_session: true
    advance:
    - {measure: correct, where: {contrast: [1, 0.5]}, per: stimulus, last_trials: 50, above: 0.8}
  - <<: *phase
    name: phase_2
    description: Adds 25%.
    values: {contrast: [1, 0.5, 0.25]}
    advance:
    - {measure: correct, where: {contrast: [0.25]}, per: stimulus, last_trials: 50, above: 0.8}
  - <<: *phase
    name: phase_3
    description: Adds 12.5%.
    values: {contrast: [1, 0.5, 0.25, 0.125]}
    advance: &200_trials
    - {measure: trials, at_least: 200}
  - <<: *phase
    name: phase_4
    description: Adds 6.25%.
    values: {contrast: [1, 0.5, 0.25, 0.125, 0.0625]}
    advance: *200_trials
  - <<: *phase
    name: phase_5
    description: Adds 0%.
    values: {contrast: [1, 0.5, 0.25, 0.125, 0.0625, 0]}
    advance: *200_trials
  - <<: *phase
    name: phase_6
    description: Drops 50%. The rule is the paper's, which scores 100% trials only.
    values: {contrast: [1, 0.25, 0.125, 0.0625, 0]}
    ends_within_session: false
    advance:
    - {measure: trials, at_least: 200, sessions: 3}
    - {measure: correct, where: {contrast: [1]}, above: 0.8, sessions: 3}
    - &bias {measure: bias, below: 16, sessions: 3, pooled: true}
    - &threshold {measure: threshold, below: 19, sessions: 3, pooled: true}
    - &lapse {measure: lapse, below: 0.2, sessions: 3, pooled: true}
  - name: biased
    share: 0.7
    description: Ninety unbiased trials, then blocks of 20 to 100 that favour each side in turn.
    block: *blocks
    values: {prior: [0.2, 0.5, 0.8]}
    marks: {prior: [0.2, 0.8]}

# The International Brain Laboratory's own statuses.
milestones:
- name: trained_1a
  criteria:
  - {measure: trials, above: 200, sessions: 3}
  - {measure: correct, where: &easy {contrast: [1, 0.5]}, above: 0.8, sessions: 3}
  - &zero_seen {measure: trials, where: {contrast: [0]}, above: 0, sessions: 3, pooled: true}
  - *bias
  - *threshold
  - *lapse
- name: trained_1b
  criteria:
  - {measure: trials, above: 400, sessions: 3}
  - &easy_90 {measure: correct, where: *easy, above: 0.9, sessions: 3}
  - *zero_seen
  - &quick {measure: reaction_time, where: {contrast: [0]}, below: 2, sessions: 3, pooled: true}
  - {<<: *bias, below: 10}
  - {<<: *threshold, below: 20}
  - {<<: *lapse, below: 0.1}
- name: ready_for_ephys_rig
  criteria:
  - {measure: trials, where: {stage: [biased]}, above: 400, sessions: 3}
  - *easy_90
  - *quick
  - {<<: *lapse, where: {prior: [0.2, 0.8]}, per: prior, below: 0.1}
  - {measure: bias_shift, above: 5, sessions: 3, pooled: true}
