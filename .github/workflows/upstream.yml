name: Upstream

on:
  schedule:
    - cron: "17 4 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  main:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          free-disk: true
      - name: Plan vLLM's main branch for GB10
        shell: bash
        run: archwright plan --arch gb10 --engine main 2>&1 | tee main.log
      - uses: ./.github/actions/report
        if: always()

  newest:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      ARCHWRIGHT_RECIPES: ${{ github.workspace }}/recipes
    outputs:
      engine: ${{ steps.find.outputs.engine }}
      new: ${{ steps.find.outputs.new }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          free-disk: true
      - id: find
        name: Find the newest release
        shell: bash
        run: |
          ENGINE=$(python -m pip index versions vllm | sed -n '1s/^vllm (\([0-9][0-9a-z.]*\))$/\1/p')
          echo "ENGINE=${ENGINE:?The index names no release of vLLM.}" >> "$GITHUB_ENV"
          echo "engine=$ENGINE" >> "$GITHUB_OUTPUT"
          [ -d "recipes/$ENGINE" ] || echo "new=true" >> "$GITHUB_OUTPUT"
      - name: Write its recipes, locks and patches
        if: steps.find.outputs.new
        shell: bash
        run: archwright lock --arch gb10 --engine "$ENGINE" 2>&1 | tee lock.log
      - name: Plan it for GB10
        shell: bash
        run: archwright plan --arch gb10 --engine "$ENGINE" --json 2>&1 > plan.json | tee plan.log
      - name: Record its versions and its plan
        if: steps.find.outputs.new
        shell: bash
        run: |
          python -m pip install --editable .
          python tests/revisions.py
          archwright support plan.json > table.md
          sed -i -e '/^| vLLM | arch /r table.md' -e '/^| vLLM | arch /,/^$/{/^|/d}' docs/status.md
          git add recipes docs/status.md
          git diff --cached > recipes.patch
      - uses: actions/upload-artifact@v4
        if: steps.find.outputs.new
        with:
          name: recipes
          path: recipes.patch
      - name: Rehearse its wheel, retargeted and with our Python fixes, on a virtual GB10
        shell: bash
        run: |
          archwright cache prune --all --area toolchains,unpacked,work
          archwright retarget --engine "$ENGINE" --gpu gb10 --cpu x86_64 2>&1 | tee retarget.log
          status=0
          for model in openai/gpt-oss-20b RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w8a8; do
            archwright rehearse "$model" --gpu gb10 --wheel wheels/*.whl 2>&1 | tee -a rehearse.log || status=1
          done
          exit $status
      - uses: ./.github/actions/report
        if: always()

  # The only job that may write. It runs none of vLLM's code.
  propose:
    needs: newest
    if: needs.newest.outputs.new
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      pull-requests: write
    env:
      ENGINE: ${{ needs.newest.outputs.engine }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: recipes
          path: ${{ runner.temp }}
      - name: Open a pull request, unless the release has a branch already
        shell: bash
        run: |
          git ls-remote --exit-code origin "refs/heads/vllm-$ENGINE" && exit 0
          git switch --create "vllm-$ENGINE"
          git apply --index --include='recipes/*' --include=docs/status.md "$RUNNER_TEMP/recipes.patch"
          git -c user.name="github-actions[bot]" -c user.email="github-actions[bot]@users.noreply.github.com" \
            commit --message "Add recipes for vLLM $ENGINE" --message "Planned and rehearsed for GB10 in run $GITHUB_RUN_ID."
          git push --set-upstream origin "vllm-$ENGINE"
          gh pr create --fill
