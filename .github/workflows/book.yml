name: Test and publish

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
  # Once a month, with the newest libraries in place of the pinned ones. It publishes nothing.
  schedule:
    - cron: "17 4 3 * *"

permissions:
  contents: read

env:
  PINS: ${{ github.event_name == 'schedule' && 'no' || 'yes' }}
  PUBLISH: ${{ github.event_name == 'push' || github.event_name == 'workflow_dispatch' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for PyTorch and TensorFlow
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Install bubblewrap, for the grader's tests
        run: |
          sudo apt-get update
          sudo apt-get install -y bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test
        env:
          CHROMIUM: google-chrome
      # Colab cannot install from a private copy, whose notebooks use the wheel instead.
      - name: Build the site with this repository's address
        if: env.PUBLISH == 'true' && !github.event.repository.private
        run: make address notebooks book URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" BRANCH="$GITHUB_REF_NAME"
      - name: Keep the notebooks that install from that address
        if: env.PUBLISH == 'true'
        uses: actions/upload-artifact@v7
        with:
          name: addressed
          path: |
            _config.yml
            README.md
            book
            notebooks
      - uses: actions/upload-pages-artifact@v5
        if: env.PUBLISH == 'true'
        with:
          path: _build/html

  learner:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install and start JupyterLab, as a learner does
        run: python start.py ${{ env.PINS == 'no' && '--unpinned' || '' }} --version
      - name: Run a chapter in each framework
        run: |
          PATH="$PWD/.venv/Scripts:$PWD/.venv/bin:$PATH"
          jupyter execute notebooks/02-fgsm.ipynb notebooks/09-adversarial-training.ipynb

  publish:
    if: github.event_name == 'push' || github.event_name == 'workflow_dispatch'
    needs: test
    runs-on: ubuntu-24.04
    concurrency: pages
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          name: addressed
      # Colab opens the notebooks from the repository, so they must hold the address there.
      - name: Commit the address, if it is new
        run: |
          git diff --quiet -- _config.yml && exit 0
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git commit -am "Set the repository's address"
          git push
      - id: pages
        uses: actions/deploy-pages@v5
