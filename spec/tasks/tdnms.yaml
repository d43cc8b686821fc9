name: tdnms
description: >-
  Temporal delayed non-match to sample. One odor comes twice, 3 s apart, each time short (S, 2 s) or
  long (L, 5 s). A lick after the second presentation earns water if the two durations differ.
reference: Bowler et al., doi:10.1038/s41593-026-02409-7
choices: [lick]
trial_duration: 20

network:
  settings: {learning_rate: 0.00001, weight_penalty: 0.001, window_trials: 1, blocks: 1000}

trial_types:
  SS:
    description: Short then short, a match.
    correct_choice: none
    stimuli:
    - &light {name: light, channel: light, start: 0, duration: 0.3}
    - &short {name: odor1, channel: odor, start: 3, duration: 2}
    - {name: odor2, channel: odor, start: 8, duration: 2}
    response_window: [10, 13]
    target: [10.1, 12]
  SL:
    description: Short then long, a non-match.
    correct_choice: lick
    stimuli: [*light, *short, {name: odor2, channel: odor, start: 8, duration: 5}]
    response_window: [13, 16]
    target: [13.1, 15]
  LS:
    description: Long then short, a non-match.
    correct_choice: lick
    stimuli:
    - *light
    - &long {name: odor1, channel: odor, start: 3, duration: 5}
    - {name: odor2, channel: odor, start: 11, duration: 2}
    response_window: [13, 16]
    target: [13.1, 15]
  LL:
    description: Long then long, never rewarded.
    probe: true
    stimuli: [*light, *long, {name: odor2, channel: odor, start: 11, duration: 5}]
    response_window: [16, 19]
    target: [16.1, 18]
  MM:
    description: Two presentations of 3.5 s, never rewarded.
    probe: true
    stimuli:
    - *light
    - {name: odor1, channel: odor, start: 3, duration: 3.5}
    - {name: odor2, channel: odor, start: 9.5, duration: 3.5}
    response_window: [13, 16]
    target: [13.1, 15]
  XL:
    description: One presentation of 10 s, never rewarded.
    probe: true
    stimuli: [*light, {name: odor1, channel: odor, start: 3, duration: 10}]
    response_window: [13, 16]
    target: [13.1, 15]

block: {trials: [SS, SS, SL, LS]}

# The three shaping phases present the same trials, so a network goes through the last one only.
curricula:
  standard:
  - &shaping_1
    name: shaping_1
    share: 0
    description: Water follows the second odor on every trial.
    block: {trials: [SL, SL, LS, LS]}
    advance:
    - {measure: responded, above: 0.8}
  - &shaping_2
    name: shaping_2
    share: 0
    description: A lick in the response window earns the water. The trial after a miss gives it freely.
    block: {trials: [SL, SL, LS, LS]}
    advance:
    - {measure: streak, above: 20}
  - &shaping_3
    name: shaping_3
    share: 0.3
    description: As before, and a lick before the second odor forfeits the water.
    block: {trials: [SL, SL, LS, LS]}
    advance:
    - {measure: streak, above: 20, sessions: 2}
  - &full_task
    name: full_task
    share: 0.7
    description: Match and non-match trials, and on some days one probe in each block.
    block: {trials: [SS, SS, SL, LS]}
  sl_only:
  - {<<: *shaping_1, block: &sl {trials: [SL, SL, SL, SL]}}
  - {<<: *shaping_2, block: *sl}
  - {<<: *shaping_3, block: *sl}
  - *full_task
  ls_only:
  - {<<: *shaping_1, block: &ls {trials: [LS, LS, LS, LS]}}
  - {<<: *shaping_2, block: *ls}
  - {<<: *shaping_3, block: *ls}
  - *full_task
  none: [*full_task]

milestones:
- name: proficient
  description: The level at which probes were implanted.
  criteria:
  - {measure: correct, where: {stage: [full_task]}, above: 0.7}
