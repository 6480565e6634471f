site_name: srl-interp
site_dir: out/site
strict: true
use_directory_urls: false  # so that the site also works from a folder
theme:
  name: readthedocs
  highlightjs: false  # it would come from the network
validation:
  anchors: warn
  unrecognized_links: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_options: { warn_missing_types: false }
nav:
  - index.md
  - Tutorials: [tutorials/first-study.md, tutorials/own-roles.md, tutorials/own-events.md, tutorials/own-stimuli.md, tutorials/own-model.md]
  - Manual: [lens.md, analyses.md, ablation.md, neurons.md, stimuli.md, mechanisms.md, models.md, data.md, propbank.md, training.md, proto-roles.md, sweeps.md, files.md]
  - Findings: [results.md, replication.md, performance.md]
  - reference.md
  - Contributing: [contributing.md, architecture.md]
