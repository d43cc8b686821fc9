name: odor_2afc
description: >-
  Odor-guided two-alternative choice. A poke in the centre port releases one odor, which says which side port
  gives water. Each day brings a new set of two or four odors to learn.
reference: Chase et al. 2024, doi:10.1371/journal.pcbi.1012667
choices: [left, right]

# Novel odors differ every day, so their trial types name their place in the set.
trial_types:
  A: {description: "The familiar odor A, cinnamon.", correct_choice: left}
  B: {description: "The familiar odor B, vanilla.", correct_choice: right}
  left_1: {description: The first novel odor for the left port., correct_choice: left}
  right_1: {description: The first novel odor for the right port., correct_choice: right}
  left_2: {description: The second novel odor for the left port., correct_choice: left}
  right_2: {description: The second novel odor for the right port., correct_choice: right}

block: {kind: random, trials: [left_1, right_1]}

curricula:
  standard:
  - name: early_learning
    description: The familiar pair alone, for two or three days.
    block: {kind: random, trials: [A, B]}
    advance:
    - {measure: trials, above: 0, sessions: 2}
  - name: readiness_check
    description: >-
      Every later session opens with 100 to 200 trials of the familiar pair. Novel odors follow only at 70%
      correct on both sides.
    block: {kind: random, trials: [A, B]}
    ends_within_session: true
    advance:
    - {measure: correct, per: trial_type, at_least: 0.7}
  - name: set_size_2
    description: Two novel odors a day, 200 presentations of each, for at least three sessions.
    block: {kind: random, trials: [left_1, right_1]}
    advance:
    - {measure: trials, above: 0, sessions: 3}
  - name: set_size_4
    description: Four novel odors a day, 200 presentations of each.
    block: {kind: random, trials: [left_1, right_1, left_2, right_2]}

milestones:
- name: ready
  description: The first readiness check passed.
  criteria:
  - {measure: correct, where: {trial_type: [A, B]}, per: trial_type, at_least: 0.7}
