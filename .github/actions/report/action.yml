name: Report on upstream
description: Summarises the dropped patches, moved externals, findings and verdicts, and keeps the logs.
runs:
  using: composite
  steps:
    - run: |
        {
          echo '```text'
          grep -hE 'dropped|needs work|is now in|moved since|come from|^(error|warning|unchecked)|fix:|in the plan|on a virtual|^  [^ ]+: ' ./*.log || true
          echo '```'
        } >> "$GITHUB_STEP_SUMMARY"
      shell: bash
    - uses: actions/upload-artifact@v4
      with:
        name: logs-${{ github.job }}
        path: |
          *.log
          plan.json
          ~/.cache/archwright/logs
