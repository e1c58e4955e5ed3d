# A short front for Bazel. Each target does its own set-up, into ~/.cache/relight.
MAKEFLAGS += --no-print-directory
.PHONY: demo test lint format dist fuzz gpu

demo:
	@tools/demo.sh
test:
	@tools/test.sh
lint:
	@tools/lint.sh
format:
	@tools/lint.sh --fix
dist:
	@tools/dist.sh
fuzz:
	@tools/fuzz.sh 600
gpu:
	@tools/gpu.sh
