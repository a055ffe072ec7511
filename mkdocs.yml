site_name: distmargin
site_description: Multi-class margin classifiers on a laptop, Dask or Spark
site_dir: build/site
exclude_docs: |
  tools/*.py
  __pycache__/

nav:
  - Home: index.md
  - Getting started:
      - Tutorial: tutorial.md
      - From LightGBM or XGBoost: from-lightgbm.md
      - choosing.md
  - Guides:
      - data.md
      - boosting.md
      - targets.md
      - svm.md
      - xgboost.md
      - explaining.md
      - production.md
      - command-line.md
      - dask.md
      - spark.md
      - kubernetes.md
      - starting-fast.md
      - failures.md
  - Reference:
      - Python API:
          - reference/index.md
          - reference/boosters.md
          - reference/svms.md
          - reference/judging.md
          - reference/integrations.md
      - reference/options.md
      - model-files.md
      - glossary.md
      - Measurements:
          - measurements/index.md
          - measurements/trees.md
          - measurements/other-models.md
          - measurements/clusters.md
          - measurements/papers.md
  - Internals:
      - architecture.md
      - maths.md
      - contributing.md

# The site loads nothing from other hosts, and works when it is opened from a disk.
theme:
  name: material
  font: false
  palette: {primary: teal}
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections]
extra:
  generator: false
  polyfills: [tools/iframe-worker.js]
extra_css: [tools/site.css]

hooks: [docs/tools/hooks.py]

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/tools/shared_docstring.py]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_toc_entry: false
            show_root_full_path: false
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
