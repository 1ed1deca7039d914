site_name: shapegrad
strict: true
validation:
  anchors: warn
  omitted_files: warn
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [reference/code.css]
markdown_extensions:
  - attr_list
  - def_list
  - md_in_html
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }
hooks: [docs/reference/hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null  # docstrings.py lays out the sections
            extensions: [docs/reference/docstrings.py]
            members: false
            show_bases: false
            show_root_toc_entry: false
            show_source: false
nav:
  - index.md
  - plain-code.md
  - typing.md
  - checking.md
  - editor.md
  - tapes.md
  - transforms.md
  - derivatives.md
  - operations.md
  - fourier.md
  - linear-algebra.md
  - models.md
  - data.md
  - distributions.md
  - tables.md
  - checkpoints.md
  - fine-tuning.md
  - compiling.md
  - onnx.md
  - devices.md
  - debugging.md
  - pytorch.md
  - examples.md
  - performance.md
  - limits.md
  - architecture.md
  - reference/index.md  # hooks.py adds the topics after it
