# Prometheus rules, for a scrape job named pagoda.
groups:
  - name: pagoda
    rules:
      - record: instance:pagoda_cache_hit:ratio_rate5m
        expr: rate(pagoda_cached_tokens_total[5m]) / rate(pagoda_prompt_tokens_total[5m])
      - record: instance:pagoda_time_to_first_token_seconds:p95_5m
        expr: histogram_quantile(0.95, rate(pagoda_time_to_first_token_seconds_bucket[5m]))

      - alert: PagodaDown
        expr: up{job="pagoda"} == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: PagodaFailsRequests
        expr: sum without (status) (rate(pagoda_http_requests_total{status="500"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} fails requests; its log has the cause."}
      - alert: PagodaRefusesRequests
        expr: sum without (status) (rate(pagoda_http_requests_total{status="429"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has a full queue; add replicas."}
      - alert: PagodaStartsSlowly
        expr: instance:pagoda_time_to_first_token_seconds:p95_5m > 10
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps first tokens waiting for over 10 s."}
      - alert: PagodaPoolTooSmall
        expr: rate(pagoda_preemptions_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is short of KV pages; see --kv-type."}
      - alert: PagodaStoreDown
        expr: pagoda_kv_store_up == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot use its KV store."}
