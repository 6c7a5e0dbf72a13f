"""pagoda builds on Ubuntu 22.04, so it may use only what that has."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = "base", "kernels", "engine", "config", "server", "packaging"

# All that pagoda uses of libcurl. Add a name only if its manual page says that 7.81 has it.
IN_LIBCURL_7_81 = """
    CURLAUTH_BEARER CURLE_AGAIN CURLE_FILESIZE_EXCEEDED CURLE_HTTP_RETURNED_ERROR CURLE_OK
    CURLE_PARTIAL_FILE CURLE_PEER_FAILED_VERIFICATION CURLE_SSL_CACERT_BADFILE
    CURLE_TOO_MANY_REDIRECTS CURLE_UNSUPPORTED_PROTOCOL CURLE_URL_MALFORMAT CURLINFO_ACTIVESOCKET
    CURLINFO_PRIVATE CURLINFO_REDIRECT_URL CURLINFO_RESPONSE_CODE CURLM CURLMcode CURLMsg
    CURLOPT_BUFFERSIZE CURLOPT_CAINFO CURLOPT_CAPATH CURLOPT_CONNECTTIMEOUT
    CURLOPT_CONNECTTIMEOUT_MS CURLOPT_CONNECT_ONLY CURLOPT_COPYPOSTFIELDS CURLOPT_CURLU
    CURLOPT_ERRORBUFFER CURLOPT_FAILONERROR CURLOPT_FOLLOWLOCATION CURLOPT_HEADERDATA
    CURLOPT_HEADERFUNCTION CURLOPT_HTTPAUTH CURLOPT_HTTPHEADER CURLOPT_LOW_SPEED_LIMIT
    CURLOPT_LOW_SPEED_TIME CURLOPT_MAXFILESIZE CURLOPT_MAXREDIRS CURLOPT_NOPROGRESS CURLOPT_NOSIGNAL
    CURLOPT_PRIVATE CURLOPT_PROTOCOLS CURLOPT_PROXY CURLOPT_RANGE CURLOPT_SSL_ENABLE_ALPN
    CURLOPT_TIMEOUT_MS CURLOPT_URL CURLOPT_USERAGENT CURLOPT_WRITEDATA CURLOPT_WRITEFUNCTION
    CURLOPT_XFERINFOFUNCTION CURLOPT_XOAUTH2_BEARER CURLPROTO_HTTP CURLPROTO_HTTPS CURLU
    CURLUPART_HOST CURLUPART_PASSWORD CURLUPART_PATH CURLUPART_PORT CURLUPART_QUERY CURLUPART_SCHEME
    CURLUPART_URL CURLUPART_USER CURLUPart CURLU_DEFAULT_PORT CURLU_NON_SUPPORT_SCHEME
    CURLU_URLDECODE CURL_ERROR_SIZE CURL_GLOBAL_DEFAULT CURLcode curl_easy_cleanup curl_easy_getinfo
    curl_easy_init curl_easy_perform curl_easy_recv curl_easy_send curl_easy_setopt
    curl_easy_strerror curl_easy_unescape curl_free curl_getdate curl_global_cleanup
    curl_global_init curl_multi_add_handle curl_multi_cleanup curl_multi_info_read curl_multi_init
    curl_multi_perform curl_multi_poll curl_multi_remove_handle curl_multi_strerror curl_off_t
    curl_slist curl_slist_append curl_slist_free_all curl_url curl_url_cleanup curl_url_get
    curl_url_set CURLOPT_XFERINFODATA CURLU_GUESS_SCHEME curl_easy_escape
"""


def names_in_sources(pattern):
    """Comments do not count."""
    sources = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.[ch]")]
    code = "".join(re.sub(r"(?<!:)//.*", "", path.read_text()) for path in sources)
    return set(re.findall(pattern, code))


@pytest.mark.tier("check")
def test_libcurl_7_81_has_all_that_is_used():
    # An older libcurl ignores this macro, which silences the warnings of a newer one.
    used = names_in_sources(r"\b(?:CURL|curl_)\w+") - {"CURL_DISABLE_DEPRECATION"}
    assert "curl_easy_perform" in used
    assert used - set(IN_LIBCURL_7_81.split()) == set()


def test_gcc_11_takes_all_sources():
    """It has fewer builtins than later ones, and the kernels use many."""
    if not shutil.which("gcc-11"):
        pytest.skip("gcc-11 is not installed")
    command = "make -s CC=gcc-11 WERROR=-Werror NVCC= GLSLC=none check-syntax"
    done = subprocess.run(command.split(), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
