name: Leaderboard

on:
  push:
    branches: [main]
  pull_request:
    paths: ["leaderboards/**"]

permissions:
  contents: read

jobs:
  validate:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
      - name: Install what the leaderboard imports, which leaves out torch
        run: |
          pip install alembic click jinja2 numpy pluggy pydantic rich scipy sqlalchemy xxhash
          pip install --no-deps .
      - run: python ci/build_leaderboard.py --check --output site
      - uses: actions/upload-pages-artifact@v3
        with:
          path: site

  publish:
    if: github.event_name == 'push'
    needs: validate
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
