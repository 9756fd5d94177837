name: Set up archwright
description: Installs this checkout, and any Ubuntu packages that a job needs.
inputs:
  packages:
    description: Ubuntu packages, separated by spaces.
    default: ""
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.12"
    - run: python -m pip install .
      shell: bash
    - if: inputs.packages != ''
      env:
        PACKAGES: ${{ inputs.packages }}
      run: sudo apt-get update && xargs sudo apt-get install --yes --no-install-recommends <<< "$PACKAGES"
      shell: bash
