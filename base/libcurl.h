// libcurl, of which pagoda uses only what version 7.81 has. Later versions still honour
// CURLOPT_PROTOCOLS, but would warn of it. Include this before anything else that includes libcurl.
#pragma once

#define CURL_DISABLE_DEPRECATION
#include <curl/curl.h>
