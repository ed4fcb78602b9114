name: pipeproof gate
description: >-
  Check the claims in pipeproof specs: no hang, bounded memory, the same losses.
  Writes a job summary and annotations.

inputs:
  specs:
    description: Spec files or folders, one on each line.
    default: specs
  working-directory:
    description: Where the gate starts.
    default: .
  extras:
    description: pipeproof's extras, with commas between, such as `run` for scripts and losses.
    default: ""
  install:
    description: >-
      pip's arguments for what your subjects import, one on each line, from the working directory:
      `-e` and `.`, say.
    default: ""
  torch:
    description: The release whose CPU build is installed, if the extras need torch.
    default: torch
  require-baseline:
    description: Whether a claim that the baseline lacks fails the gate.
    default: "false"
  python:
    description: >-
      The Python to install into and run with, 3.11 or later. Name your own where schedules import
      your packages. By default the action makes an environment of its own.
    default: ""

outputs:
  verdict:
    description: ok, fault, unknown, or error where the input is wrong.
    value: ${{ steps.gate.outputs.verdict }}
  folder:
    description: The folder that holds summary.md, junit.xml and gate.html.
    value: ${{ steps.gate.outputs.folder }}

# Inputs reach the scripts through `env`, so none of them is ever read as code.
runs:
  using: composite
  steps:
    - id: python
      if: inputs.python == ''
      uses: actions/setup-python@v7
      with:
        python-version: "3.12"
        update-environment: false  # the job's later steps keep their own Python

    - id: install
      name: Install pipeproof from this action's own checkout
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GIVEN_PYTHON: ${{ inputs.python }}
        BASE_PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
        INSTALL: ${{ inputs.install }}
        TORCH: ${{ inputs.torch }}
      run: |
        if [[ ! "$EXTRAS" =~ ^[a-z0-9,\ -]*$ ]]; then
          echo "::error::extras takes names with commas between, such as run,paddle"
          exit 2
        fi
        python="$GIVEN_PYTHON"
        if [ -z "$python" ]; then
          # In a container that Python is not where it was built to be, and cannot find libpython.
          libraries="$(dirname "$BASE_PYTHON")/../lib"
          export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
          echo "libraries=$libraries" >> "$GITHUB_OUTPUT"
          "$BASE_PYTHON" -m venv "$RUNNER_TEMP/pipeproof-venv"
          python="$RUNNER_TEMP/pipeproof-venv/bin/python"
        fi
        if [[ "$EXTRAS" =~ run|torch|megatron|deepspeed ]] &&
          ! "$python" -P -m pip install --no-index --no-deps -- "$TORCH" &> /dev/null; then
          "$python" -P -m pip install --quiet uv
          "$python" -P -m uv pip install --quiet --python "$python" --torch-backend cpu -- "$TORCH"
        fi
        arguments=()
        while IFS= read -r argument; do
          if [ -n "$argument" ]; then arguments+=("$argument"); fi
        done <<< "$INSTALL"
        if [ -n "$INSTALL" ]; then "$python" -P -m pip install --quiet "${arguments[@]}"; fi
        "$python" -P -m pip install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
        echo "python=$("$python" -c 'import sys; print(sys.executable)')" >> "$GITHUB_OUTPUT"

    - id: gate
      name: Gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        LIBRARIES: ${{ steps.install.outputs.libraries }}
        SPECS: ${{ inputs.specs }}
        REQUIRE_BASELINE: ${{ inputs.require-baseline }}
      run: |
        if [ -n "$LIBRARIES" ]; then
          export LD_LIBRARY_PATH="$LIBRARIES${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        fi
        out="$(mktemp -d "$RUNNER_TEMP/pipeproof.XXXXXX")"
        arguments=(--no-reports --markdown "$out/summary.md" --junit "$out/junit.xml")
        arguments+=(--annotations "$out/annotations.txt" --html "$out/gate.html")
        case "$REQUIRE_BASELINE" in
          true) arguments+=(--require-baseline) ;;
          false) ;;
          *) echo "::error::require-baseline takes true or false"; exit 2 ;;
        esac
        arguments+=(--)
        while IFS= read -r path; do
          if [ -n "$path" ]; then arguments+=("$path"); fi
        done <<< "$SPECS"

        # Nothing that the gate prints about a user's files is taken for a workflow command.
        token="$("$PYTHON" -P -c 'import secrets; print(secrets.token_hex())')"
        echo "::stop-commands::$token"
        status=0
        "$PYTHON" -P -m pipeproof gate "${arguments[@]}" 2>&1 || status=$?
        echo "::$token::"

        verdicts=(ok fault error unknown)
        echo "verdict=${verdicts[status]:-error}" >> "$GITHUB_OUTPUT"
        echo "folder=$out" >> "$GITHUB_OUTPUT"
        cat "$out/annotations.txt"
        cat "$out/summary.md" >> "$GITHUB_STEP_SUMMARY"
        exit "$status"
