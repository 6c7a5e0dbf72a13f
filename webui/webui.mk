# The web UI: its files and Debian's libraries go into the binary, as they are and compressed. A
# library that is missing is left out, and what it would have drawn stays plain text.

JAVASCRIPT ?= /usr/share/javascript
WEBUI_PACKAGES := libjs-marked libjs-katex libjs-highlight.js
WEBUI_OWN := $(wildcard $(addprefix webui/*.,html css js svg))
WEBUI_LIBRARIES := $(wildcard $(addprefix $(JAVASCRIPT)/,marked/marked.min.js \
	highlight.js/highlight.min.js katex/katex.min.js katex/katex.min.css))
WEBUI_FONTS := $(wildcard $(JAVASCRIPT)/katex/fonts/*.woff2)
WEBUI_LICENCES := $(wildcard $(patsubst %,/usr/share/doc/%/copyright,$(WEBUI_PACKAGES)))
WEBUI_FOLDER := $(BUILD)/webui

WEBUI_SOURCES := $(WEBUI_OWN) $(WEBUI_LIBRARIES) $(WEBUI_FONTS)

# A package's files keep their old times, so it is their content that tells of a change.
.PHONY: always
$(WEBUI_FOLDER).sums: always
	@mkdir -p $(@D)
	@cksum $(WEBUI_SOURCES) | cmp -s - $@ || cksum $(WEBUI_SOURCES) >$@

$(WEBUI_FOLDER).inc: $(WEBUI_FOLDER).sums
	@echo "pack webui$(if $(word 4,$(WEBUI_LIBRARIES)),, without all of $(WEBUI_PACKAGES); see make packages)"
	@rm -rf $(WEBUI_FOLDER) && mkdir -p $(WEBUI_FOLDER)/lib/fonts
	@cp $(WEBUI_OWN) $(WEBUI_FOLDER)
	@$(if $(WEBUI_LIBRARIES),cp $(WEBUI_LIBRARIES) $(WEBUI_FOLDER)/lib)
	@$(if $(WEBUI_FONTS),cp $(WEBUI_FONTS) $(WEBUI_FOLDER)/lib/fonts)
	@cat /dev/null $(WEBUI_LICENCES) >$(WEBUI_FOLDER)/lib/licences.txt
	@gzip -9 --keep --no-name --recursive $(WEBUI_FOLDER)
	@find $(WEBUI_FOLDER) -type f ! -name '*.gz' -printf '%P\n' | LC_ALL=C sort \
		| awk '{ print "FILE_AT(" NR ", \"" $$0 "\")" }' >$@

FLAGS_server/routes/webui.c := -DWEBUI_FOLDER='"$(WEBUI_FOLDER)"' -DWEBUI_LIST='"$(WEBUI_FOLDER).inc"'
$(BUILD)/server/routes/webui.o $(BUILD)/server/routes/webui.tidy: $(WEBUI_FOLDER).inc

# ---- Checking: Debian's tools are too old for today's JavaScript, so these are conda-forge's ----

WEB_TOOLS := build/web-tools
WEB_TOOL = CONDA_PREFIX=$(CURDIR)/$(WEB_TOOLS) PATH=$(CURDIR)/$(WEB_TOOLS)/bin:$$PATH
WEBUI_CHECKED := $(filter-out %.svg,$(WEBUI_OWN)) $(wildcard webui/*.mjs webui/*.ts webui/*.json)

$(WEB_TOOLS)/bin/prettier:
	micromamba create --yes --quiet --prefix $(CURDIR)/$(WEB_TOOLS) --channel conda-forge \
		eslint=10.1 typescript=5.9 prettier=3.8

.PHONY: format-webui lint-webui
ifeq ($(shell command -v micromamba),)
format-webui lint-webui:
	@echo "Skipped: the web UI's formatter and linters need micromamba."
else
format-webui: $(WEB_TOOLS)/bin/prettier
	@$(WEB_TOOL) prettier --print-width 100 --log-level warn --write $(WEBUI_CHECKED)

lint-webui: $(WEB_TOOLS)/bin/prettier
	@$(WEB_TOOL) prettier --print-width 100 --log-level warn --check $(WEBUI_CHECKED)
	@cd webui && $(WEB_TOOL) eslint --max-warnings 0 .
	@$(WEB_TOOL) tsc --project webui
endif
