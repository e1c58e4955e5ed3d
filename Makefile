# A short front for Bazel. Each target does its own set-up, into ~/.cache/relight.
MAKEFLAGS += --no-print-directory
.PHONY: demo quick test lint format dist install-check cluster-check soak sanitize fuzz gpu

demo:
	@tools/demo.sh
quick:
	@tools/test.sh quick
test:
	@tools/test.sh
lint:
	@tools/lint.sh
format:
	@tools/lint.sh --fix
dist:
	@tools/dist.sh
install-check:
	@tests/dist/check.sh --all
cluster-check:
	@tests/cluster/run.sh
soak:
	@tools/soak.sh
sanitize:
	@tools/sanitize.sh
fuzz:
	@tools/fuzz.sh 600
gpu:
	@tools/gpu.sh
