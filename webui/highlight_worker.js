// highlight.js is large, and some of its patterns are slow, so it has a thread of its own.
importScripts("lib/highlight.min.js");

onmessage = ({ data: { language, code } }) => {
  postMessage(hljs.getLanguage(language) ? hljs.highlight(language, code, true).value : null);
};
