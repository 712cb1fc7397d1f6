site_name: gelcvx
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            members_order: source
            heading_level: 3
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Tutorials: [theorem.md, problems.md, divergences.md, hypotheses.md, infeasibility.md, weights.md]
  - Guides: [estimation.md, inference.md, command-line.md, simulation.md, plots.md]
  - Reference:
      - mathematics.md
      - statuses.md
      - certificates.md
      - global-optimum.md
      - other-packages.md
      - speed.md
      - api.md
      - architecture.md
      - changelog.md
