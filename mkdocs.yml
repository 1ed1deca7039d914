site_name: shapegrad
strict: true
validation:
  anchors: warn
  omitted_files: warn
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [reference/code.css]
markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }
hooks: [docs/reference/names.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/reference/examples.py]
            filters: ["!^_", "^__call__$"]
            inherited_members: false
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - plain-code.md
  - typing.md
  - checking.md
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
  - Reference:
      - reference/sg.md
      - reference/nn.md
      - reference/mathematics.md
      - reference/training.md
