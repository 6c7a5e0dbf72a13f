// The release. packaging/install.mk reads it from here too.
#pragma once

#define PAGODA_VERSION "0.1.0"
