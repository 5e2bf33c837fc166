# Runs each test_*.c against the shipped headers, with no Python.
#
#   make                                                          under ThreadSanitizer
#   make CFLAGS='-O1 -g -fsanitize=address,undefined'             under other sanitizers
#   make CC=aarch64-linux-gnu-gcc CFLAGS='-O2 -static' RUN=qemu-aarch64
CFLAGS ?= -O1 -g -fsanitize=thread
# Older ThreadSanitizers cannot cope with the address randomisation of newer kernels.
RUN ?= $(shell setarch -R true 2>/dev/null && echo setarch -R)
OUT ?= ../../build/c-tests

export TSAN_OPTIONS ?= halt_on_error=1
export UBSAN_OPTIONS ?= halt_on_error=1

INCLUDES := -I../../dflow/_core/include -I../../dflow/include
DRIVERS := $(basename $(wildcard test_*.c))

.PHONY: all $(DRIVERS)
all: $(DRIVERS)

# Always compiled afresh, since the flags may have changed.
$(DRIVERS):
	@mkdir -p $(OUT)
	$(CC) -std=gnu11 -Wall -Wextra -Werror -pthread $(INCLUDES) $(CFLAGS) $@.c -o $(OUT)/$@ -lm -lrt
	$(RUN) $(OUT)/$@
