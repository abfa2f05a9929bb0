# Naming a Python replaces a .venv that another one made. PINS=no takes the newest libraries.
START := PATH="$(PATH)" $(or $(PYTHON),python3) start.py $(if $(PYTHON),--this-python) \
	$(if $(filter no,$(PINS)),--unpinned)
BIN := .venv/bin
DEBIAN_PACKAGES := dataset-fashion-mnist chromium bubblewrap
# Jupyter starts whichever python comes first.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: book test quick pretend-gpu lint lab notebooks grade final gradescope slides bench colab address pins install system
.NOTPARALLEL:

book: install system
	$(BIN)/python -m tools.book.site

test: lint book
	$(BIN)/pytest --nbval tests notebooks
	$(BIN)/python -m tools.book.quick --passed

quick: lint
	$(BIN)/python -m tools.book.quick

pretend-gpu: install system
	PRETEND_GPU=1 $(BIN)/pytest --nbval-lax notebooks --ignore notebooks/solutions

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --exclude notebooks --exclude '*.md' .
	$(BIN)/mypy

notebooks: install system
	$(BIN)/python -m tools.book.notebooks $(CHAPTER)

grade final gradescope: install system
	@$(BIN)/python -m tools.grading $@ "$$HOMEWORK" $${SUBMISSIONS:+--submissions "$$SUBMISSIONS"} \
		$${RESULTS:+--results "$$RESULTS"} $${SEED:+--seed "$$SEED"} $${COLUMN:+--column "$$COLUMN"} \
		$(if $(filter 1,$(UNCONFINED)),--unconfined)

slides: book
	@echo "The decks are in _build/html/slides"

# torchattacks pins an old version of requests, which it does not need here.
bench: book
	$(BIN)/python -m pip install --quiet -e '.[bench]'
	$(BIN)/python -m pip install --quiet --no-deps torchattacks
	$(BIN)/python -m tools.bench $(ONLY) $(OPTIONS)

colab: install system
	$(BIN)/python -m tools.book.simulate_colab $(CHAPTER)

address: install
	$(BIN)/python -m tools.book.set_address "$$URL" $(BRANCH)

# One list for every system and supported Python. OPTIONS=--upgrade moves to the newest versions.
# TensorFlow bounds h5py tightly, and differently for each Python.
pins:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--no-emit-package h5py --all-extras pyproject.toml --output-file constraints.txt $(OPTIONS)

lab:
	@$(START)

install:
	@$(START) --install --author

system:
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null \
		&& ! dpkg -s $(DEBIAN_PACKAGES) >/dev/null 2>&1; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq -y --no-install-recommends $(DEBIAN_PACKAGES); fi
