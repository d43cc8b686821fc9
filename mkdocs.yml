site_name: trialwise
theme: {name: readthedocs, highlightjs: false}
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/hooks.py]
nav:
- Tutorial: index.md
- Getting data in:
  - converting.md
  - config.md
  - recordings.md
  - logs.md
  - tasks.md
  - sorting.md
  - networks.md
- Analysing:
  - analyses.md
  - populations.md
  - learning.md
  - priors.md
  - encoding.md
- Sharing and scaling: archive.md
- The papers:
  - bowler.md
  - chase.md
  - noel.md
- Look-up:
  - standard.md
  - reference.md
  - benchmarks.md
  - limits.md
  - extending.md
