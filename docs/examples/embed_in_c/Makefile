# PYTHON is an interpreter that has dflow installed. OUT is where the program goes.
PYTHON ?= python3
OUT ?= .
CFLAGS ?= -O2 -Wall -Wextra

ask = $(shell "$(PYTHON)" -c 'import dflow, sys, sysconfig; print($(1))')
config = $(call ask,sysconfig.get_config_var("$(1)") or "")

$(OUT)/camera: camera.c
	$(CC) $(CFLAGS) -pthread $< -o "$@" \
	    -DPYTHON_EXECUTABLE='"$(call ask,sys.executable)"' \
	    -I"$(call ask,dflow.get_include())" -I"$(call config,INCLUDEPY)" \
	    -L"$(call config,LIBDIR)" -L"$(call config,LIBPL)" -Wl,-rpath,"$(call config,LIBDIR)" \
	    -lpython$(call config,LDVERSION) \
	    $(call config,LINKFORSHARED) $(call config,LIBS) $(call config,SYSLIBS)

.PHONY: run
run: $(OUT)/camera
	"$(OUT)/camera"
