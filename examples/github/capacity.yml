# Fails a pull request that lowers the safe capacity by more than 10%. Copy it to .github/workflows.
#
# It expects two things of your repository:
#   - loadline.yaml, a plan whose `stack` starts your service from the checkout (see docs/stacks.md)
#   - the variable LOADLINE_REPOSITORY, the Git URL to install Loadline from
name: Capacity

on: pull_request

permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: baseline
      - uses: actions/checkout@v5
        with:
          path: candidate

      - name: Install Loadline
        env:
          LOADLINE_REPOSITORY: ${{ vars.LOADLINE_REPOSITORY }}
        run: cargo install --locked --git "$LOADLINE_REPOSITORY" loadline

      # Build your service in baseline/ and in candidate/ here.

      - name: Measure both sides in turn, on this one machine
        run: |
          cp candidate/loadline.yaml baseline/
          for side in baseline candidate baseline candidate baseline candidate; do
            # 4 and 5 are results, which the comparison weighs. Anything else is a broken set-up.
            loadline discover "$side/loadline.yaml" --output "results/$side" || [[ $? == [45] ]]
          done

      - name: Compare
        run: |
          code=0
          loadline compare --baseline results/baseline --candidate results/candidate \
            --tolerance 10% --markdown --output results >>"$GITHUB_STEP_SUMMARY" || code=$?
          if [ "$code" = 5 ]; then
            echo "::error::The comparison was inconclusive. The job's summary says why."
          fi
          exit "$code"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: loadline
          path: results
