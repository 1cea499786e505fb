# Example alerts for the metrics of "tlssep status --prometheus". See tlssep(1).
groups:
  - name: tlssep
    rules:
      - alert: TlssepHandshakesFailing
        expr: |
          sum without (result) (rate(tlssep_handshakes_total{result="failed"}[10m]))
            / sum without (result) (rate(tlssep_handshakes_total[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the handshakes of {{ $labels.program }} fail"
          description: "tlssep_handshake_failures_total has the causes."

      - alert: TlssepFailingOnOurSide
        expr: |
          increase(tlssep_handshake_failures_total{cause=~"config|identity|limit|lost"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Handshakes of {{ $labels.program }} fail on this machine: {{ $labels.cause }}"
          description: "Run tlssep check, and read the log."

      - alert: TlssepReloadFailed
        expr: increase(tlssep_reload_failures_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.program }} could not load a changed policy or identity"
          description: "Run tlssep check."

      - alert: TlssepCertificateExpiring
        expr: tlssep_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.certpath }} expires within a week"

      - alert: TlssepCrlExpiring
        expr: tlssep_crl_expiry_timestamp_seconds - time() < 6 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A CRL in {{ $labels.path }} runs out within six hours"

      - alert: TlssepRestartDue
        expr: tlssep_contexts_restart_due > 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.program }} still runs a decorator or an OpenSSL that was upgraded"

      - alert: TlssepNotAnswering
        expr: tlssep_contexts_not_answering > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A decorator of user {{ $labels.uid }} does not answer"
          description: "tlssep status gives its pid."
